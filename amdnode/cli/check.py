import typer

from amdnode.cli.options import DEFAULT_CONFIG, ConfigFile, load_as_owner


def check(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Check the config, the models, the disk and each destination."""
    from amdnode.cli.display import say
    from amdnode.node.checks import run_checks
    from amdnode.support import logs

    settings, failures = load_as_owner(config), 0
    logs.configure()
    say(f"ok    config: {config}")
    for subject, passed, finding in run_checks(settings):
        say(f"{'ok  ' if passed else 'FAIL'}  {subject}: {finding}")
        failures += not passed
    raise typer.Exit(1 if failures else 0)
