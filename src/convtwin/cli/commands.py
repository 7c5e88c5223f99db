"""The list of commands."""

import click

from convtwin.cli import compare, convert, demo, endings, inspect, layout, learn, train, transfer


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # in the order of use, where Click would sort them

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with endings.with_exit_codes():  # this is where the help is printed
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> None:
        with endings.with_exit_codes():
            super().invoke(ctx)


@click.group(
    "convtwin",
    cls=_Commands,
    epilog="Example: convtwin demo",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="convtwin", message="%(package)s %(version)s")
def app() -> None:
    """Port, compare and explain CNNs across PyTorch (NCHW) and Keras 3 (NHWC)."""


for command in (
    demo.demo,
    convert.convert,
    transfer.transfer,
    compare.compare,
    inspect.inspect,
    layout.layout,
    train.train,
    learn.learn,
):
    command.short_help = command.help  # or Click would cut it off at the end of the line
    app.add_command(command)
