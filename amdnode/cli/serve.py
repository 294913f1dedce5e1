from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile


def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the node: receive, analyse and send back."""
    from amdnode.node.daemon import run
    from amdnode.support import logs
    from amdnode.web.server import serving

    logs.configure()
    run(config, serving)
