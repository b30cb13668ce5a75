"""The command line. Commands import JAX inside their functions, so `--help` and `show` start without it."""

import contextlib
import gc
import sys
import warnings

import typer

from jaxsel.cli import compare, inputs, predict, reproduce, runs, saved
from jaxsel.errors import InputError, replace_control_characters
from jaxsel.streams import discard_stream, write_line

app = typer.Typer(
    help="Unbiased fits to flux-limited samples of quasars.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command("init")(inputs.copy_config)
app.command("inspect")(inputs.inspect_table)
app.command("fit")(runs.run_fit)
app.command("sample")(runs.run_sampler)
app.command("check")(runs.run_checks)
app.command("mock")(runs.write_mock)
app.command("batch")(runs.run_batch)
app.command("show")(saved.show_result)
app.command("predict")(predict.write_prediction)
app.command("objects")(saved.write_true_values)
app.command("plot")(saved.plot_result)
app.command("compare")(compare.compare_results)
app.command("reproduce")(reproduce.reproduce_paper)


def main() -> None:
    """Run the command line. The exit status is 0 on success, 1 without convergence, and 2 for invalid input."""
    # Imports and tracing create many long-lived objects. By default, garbage collection takes 10% of a short run.
    gc.set_threshold(500_000)
    try:
        with warnings.catch_warnings():
            app(prog_name="jaxsel")
    except (InputError, OSError) as error:
        if isinstance(error, OSError) and sys.stdout:  # typer and rich write help and progress directly to the streams
            discard_stream(sys.stdout)
        with contextlib.suppress(InputError):
            write_line(f"Error: {replace_control_characters(str(error))}", sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()
