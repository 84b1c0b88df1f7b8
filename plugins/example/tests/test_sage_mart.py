from sage_mart import Mart

from sage_bench.testing import parametrize_with_checks


@parametrize_with_checks(Mart())
def test_contract(check):
    check()
