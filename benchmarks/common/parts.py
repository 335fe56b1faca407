"""A command made of parts, each a module with `measure(options)` and perhaps `add_options(parser)`."""

import argparse


def run_parts(command, description, modules):
    parts = {module.__name__.rpartition(".")[2]: module for module in modules}
    parser = argparse.ArgumentParser(command, description=description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts), help="by default, all")
    parser.add_argument("--seed", type=int, default=0, help="changes what is made up")
    for module in modules:
        if hasattr(module, "add_options"):
            module.add_options(parser)
    options = parser.parse_args()
    for name in options.parts:
        parts[name].measure(options)
