import sage_bench as sb


class MLP(sb.Model):
    """Linear layers with ReLUs between them: the paper's net, which attacks run fastest on."""

    default = True
    static = True
