"""Keeps a model ready behind HTTP."""

import argparse
import logging
import signal
import socket

from scp_jax.commands.options import (
    MODEL_HELP,
    add_judge_option,
    add_model_options,
    read_model_options,
)
from scp_jax.runtime.errors import UserError

log = logging.getLogger(__name__)


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--model", default="bundled", help=f"{MODEL_HELP} (the default)")
    add_model_options(parser)
    add_judge_option(parser)
    for flag, default, metavar, meaning in (
        ("--host", "127.0.0.1", "ADDRESS", "where to listen; 0.0.0.0 lets other machines in"),
        ("--port", 8000, "N", "the port, where 0 takes a free one"),
        ("--max-megabytes", 50.0, "MB", "the largest image file that is taken"),
        ("--queue", 64, "N", "how many requests may be under way"),
    ):
        text = f"{meaning} (default: {default})"
        parser.add_argument(flag, type=type(default), default=default, metavar=metavar, help=text)


def run(options: argparse.Namespace) -> int:
    if not (options.queue > 0 and options.max_megabytes > 0):
        raise UserError("--queue and --max-megabytes must be above 0.")
    import uvicorn

    from scp_jax.jobs.caption import CaptionJob
    from scp_jax.server.app import make_app
    from scp_jax.storage.saved_model import open_model

    with _listening(options.host, options.port) as listener:
        model = open_model(options.model, options.stage, read_model_options(options))
        if model.spec.model.reads_objects:
            raise UserError(
                f"{model.name} needs each image's detected objects, which a request does not "
                "have. Use `caption` with --detections."
            )
        job = CaptionJob(model, options.judge, small_batches=True)
        job.compile()
        app = make_app(job, options.max_megabytes, options.queue)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        # uvicorn finishes what has begun, and then passes the signal on to these.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        host = f"[{options.host}]" if listener.family == socket.AF_INET6 else options.host
        log.info("Ready at http://%s:%d", host, listener.getsockname()[1])
        server.run([listener])
    return 0


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"Cannot listen on {host}, port {port}: {error}. Give another --port or --host."
        ) from None
