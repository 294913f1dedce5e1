from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile


def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the node: receive, analyse and send back."""
    from amdnode import logs
    from amdnode.node.daemon import run

    logs.configure()
    run(config)
