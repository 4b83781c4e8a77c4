"""Shortens a measurement to the smallest of its models. As a program, it is `preheat` with that."""

import runpy

from launcher.app.tasks.measuring import devices, loads, trials
from tests.support import shapes


def shorten_measurement(assign=setattr):
    assign(loads, "_MODELS", ((shapes.TINY, 512),))
    assign(trials, "_REST_SECONDS", 0)
    assign(devices, "_LONGEST_PROMPT_SECONDS", 0)


if __name__ == "__main__":
    shorten_measurement()
    runpy.run_module("launcher", run_name="__main__")
