"""The command line's grammar."""

from argparse import ArgumentParser

from varinf.cli.catalog import FUNCTIONALS, SOLVERS


def parser() -> ArgumentParser:
    """The parser of every command."""
    root = ArgumentParser(
        prog="varinf",
        description="Inference as optimisation in discrete graphical models.",
        epilog="Exit status: 0 for an answer, 1 for none, 2 for input refused.",
    )
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, optional_model: bool = False) -> ArgumentParser:
        sub = commands.add_parser(name, help=purpose, description=purpose)
        sub.add_argument(
            "model",
            metavar="MODEL",
            nargs="?" if optional_model else None,
            help="a .uai, .bif or .fg file, gzipped or not"
            + "; by default, an example" * optional_model,
        )
        sub.add_argument("--evidence", metavar="FILE", help="a UAI evidence file")
        sub.add_argument(
            "--observe", metavar="NAME=STATE", action="append", default=[], help="may be repeated"
        )
        sub.add_argument("--json", action="store_true", help="print one JSON object")
        return sub

    compare = command(
        "compare", "run solvers side by side, against the exact answer and bounds", True
    )
    compare.add_argument(
        "--functional",
        choices=FUNCTIONALS,
        action="append",
        help="may be repeated; by default bethe, and clique-tree if it is small",
    )
    compare.add_argument(
        "--solver",
        choices=SOLVERS,
        action="append",
        help="may be repeated; by default fixed-point and adam",
    )
    compare.add_argument(
        "--plot", metavar="FILE", help="draw the runs to a .png, .svg or .pdf file"
    )

    exact = command("exact", "ln Z and marginals, exactly")
    exact.add_argument(
        "--beliefs", action="store_true", help="with --json, add the clique tree and its beliefs"
    )

    solve = command("solve", "optimise one functional with one solver")
    solve.add_argument("--functional", choices=FUNCTIONALS, default="bethe", help="default: bethe")
    solve.add_argument("--solver", choices=SOLVERS, default="auto", help="default: auto")
    solve.add_argument("--damping", type=float, help="for fixed-point; default: 0.5")

    bounds = command("bounds", "a guaranteed interval for ln Z")
    command("info", "a model's size and width, and the memory that exact inference would need")

    for sub in (compare, solve):
        sub.add_argument("--tol", type=float, help="the residual at which to stop; default: 1e-9")
        sub.add_argument("--max-steps", type=int, metavar="N", help="the most steps of a run")
    for sub in (compare, bounds):
        sub.add_argument(
            "--max-cluster",
            type=int,
            metavar="N",
            help="the most variables in a table of the bounds",
        )
        sub.add_argument("--seconds", type=float, metavar="S", help="the time for the bounds")
    return root
