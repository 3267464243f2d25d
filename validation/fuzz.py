"""Does mutated input ever produce anything but a result or a `WilksError`?

python -m validation.fuzz SECONDS [NAME ...] [--seed 0]

Each parser gets that many seconds of CPU time. A fault is another exception, a warning that is not
a `WilksWarning`, or a case that times out. The first input with each fault is printed, and the exit
status is 1. The number of source lines that raised a `WilksError` measures the inputs' coverage.
"""

import argparse
import io
import json
import random
import re
import signal
import tempfile
import time
import traceback
import warnings
import zipfile
from collections import Counter
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import wilks
from validation.harness import parse_options
from wilks.formula.expression import parse_expression
from wilks.formula.operations import FUNCTIONS

TIMEOUT_SECONDS = 20
"""Far above any valid case on 60 rows, even one that has to compile a kernel."""

FORMULAS = (
    "y ~ x * C(g, ref='q') + I(u^2) + offset(log(u)) - 1",
    "log(u) ~ (x + g + flag)^2 + poly(y, 2) + scale(`a b`)",
    "y ~ g + s(u, k=5, bs='cr', by=g) + s(day, k=4, fx=TRUE)",
    "y ~ s(u, k=6, bs='wavelet', sp=2) + s(x, k=5, bs='fourier') + s(`a b`, k=5, bs='cc', by=site)",
    "y ~ te(x, u, k=c(4, 4)) + re(site) + ridge(`a b`, flag, sp=1)",
    "y ~ nl(a[g] * u / (b + u)) + x",
    "y ~ g/x + ifelse(x > 0 & g %in% c('p', 'r'), u, 0) + kernel(u, h=0.8, estimator='profile')",
    "y ~ . - site - day",
    "y ~ index(x, u, k=5)",
    "cbind(site, 5 - site) ~ center(x) + relevel(g, 'r') + poly(u, 2, raw=TRUE)",
)
TARGETS = ("exp(x)", "x / `g[T.q]`", "g[T.q] - 2*g[T.r]", "x:u^2 + log(abs(Intercept))")
HYPOTHESES = ("x = 0, u = x:u", "g[T.q] = g[T.r] = 0", "x/u = 2, exp(u) == 1", "g", "s(`a b`)")
PARAMETERS = ("x", "u", "x:u", "g[T.q]", "Intercept")
METHODS = ("calibrated", "calibrated", "wald", "profile", "bootstrap")

TOKEN = re.compile(r"`[^`]*`|'[^']*'|%in%|[\w.]+|\S")
NUMBERS = ("0", "1", "2", "3", "0.5", "-1", "30", "pi", "1e-9", "1e9", "1e308", "1e-320")
INVALID_TOKENS = (
    "9" * 400,
    "Inf",
    "NA",
    "None",
    "''",
    "`",
    "\\",
    "'",
    "é",
    "²",
    "\0",
    "\n",
    "\ud800",
)
INVALID_TOKENS += ("|", "!", "{", "}", "**", "%%", "sqrt", "(" * 150, "-" * 150)
TOKENS = [
    *sorted({*TOKEN.findall(" ".join(FORMULAS + TARGETS + HYPOTHESES))}),
    *NUMBERS,
    *INVALID_TOKENS,
]
OPERATORS = (*"+-*/^" * 4, "<", ">=", "==", "&", "|")
ARGUMENTS = {"clip": 3, "where": 3} | dict.fromkeys(
    ("power", "mod", "arctan2", "minimum", "maximum", "round"), 2
)
FLOATS = (0.0, -1.0, 1e308, -1e308, 1e200, 1e-320, np.nan, np.inf)
VALUES = (None, True, 2, 10**9, 10**400, *FLOATS, "", "x", "g", "$^$", "\ud800", [], [0], ["x"], {})


@cache
def get_table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 3)), columns=["y", "x", "a b"])
    data["u"], data["flag"] = rng.uniform(0.1, 2, 60), rng.random(60) < 0.5
    data["g"], data["site"] = rng.choice([*"pqr"], 60), np.arange(60) % 6
    data["y"] += 4 * data["u"] / (1 + data["u"])
    return data.assign(day=pd.date_range("2020-01-01", periods=60))


def fit_formula(formula):
    start = {name: 1.0 for name in "ab" if "nl" in formula and name in TOKEN.findall(formula)}
    family = "binomial" if "cbind" in formula else "gaussian"
    return wilks.fit(formula, get_table(), family=family, start=start)


get_cached_fit = cache(fit_formula)


def mutate_text(text, rng):
    """The text with a few tokens replaced, added or removed."""
    tokens = TOKEN.findall(text)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        index = rng.randrange(len(tokens) + 1)
        new = rng.choices(TOKENS, k=rng.choice([0, 1, 1, 2]))
        tokens[index : index + rng.choice([0, 1, 1, 1, 3])] = new
    return re.sub(r"(?<=\w) ([(\[])|(?<=\[) | (?=[\]:])|(?<=:) ", r"\1", " ".join(tokens))


def generate_expression(names, rng, depth=2):
    """A well-formed expression. Mutated text seldom parses; this always does."""
    generate_operand, uniform = partial(generate_expression, names, rng, depth - 1), rng.random()
    if not depth or uniform < 0.2:
        return rng.choice(NUMBERS if rng.random() < 0.25 else names)
    if uniform < 0.65:
        return f"({generate_operand()} {rng.choice(OPERATORS)} {generate_operand()})"
    function = rng.choice([*FUNCTIONS])
    return f"{function}({', '.join(generate_operand() for _ in range(ARGUMENTS.get(function, 1)))})"


def use_formula(text):
    fit = fit_formula(text)
    return fit.predict(get_table()), fit.bse, fit.table(fit.params.index[-1:])


def make_formula_case(rng):
    text = rng.choice(FORMULAS)
    if rng.random() < 0.8:
        text = mutate_text(text, rng)
    else:
        # One column or number becomes an expression, so that it reaches the term around it.
        match = rng.choice([*re.finditer(r"\b(?:[xyug]|day|site|flag|\d+)\b(?![.'])", text)])
        new = generate_expression(
            ("x", "u", "y", "site", "flag", "day", "g"), rng, rng.choice([0, 1, 2])
        )
        text = text[: match.start()] + "I" * new.startswith("(") + new + text[match.end() :]
    return text, partial(use_formula, text)


def use_curve(curve, other_terms):
    expression = parse_expression(curve)
    assert parse_expression(expression.text) == expression
    return use_formula(f"y ~ nl({curve}){other_terms}")


def make_curve_case(rng):
    names = ("b", "b", "b[g]", "u", "u", "x", "flag")
    curve = f"a * {generate_expression(names, rng, rng.choice([2, 3]))}"
    curve = mutate_text(curve, rng) if rng.random() < 0.4 else curve
    other_terms = rng.choice(["", "", " + x", " + kernel(`a b`)"])
    return (curve, other_terms), partial(use_curve, curve, other_terms)


def make_query(member, text, rng):
    fit, method = get_cached_fit("y ~ x*u + g + s(`a b`, k=5)"), rng.choice(METHODS)
    return (text, method), partial(getattr(fit, member), text, method=method, reps=99)


def make_target_case(rng):
    text = (
        generate_expression(PARAMETERS, rng)
        if rng.random() < 0.3
        else mutate_text(rng.choice(TARGETS), rng)
    )
    return make_query("table", text, rng)


def make_hypothesis_case(rng):
    if rng.random() < 0.7:
        return make_query("test", mutate_text(rng.choice(HYPOTHESES), rng), rng)
    side = partial(generate_expression, PARAMETERS, rng)
    return make_query(
        "test", ", ".join(f"{side()} = {side(0)}" for _ in range(rng.choice([1, 2]))), rng
    )


@cache
def get_saved_bytes(formula, keep_data):
    with tempfile.TemporaryDirectory() as directory:
        return get_cached_fit(formula).save(Path(directory, "fit"), keep_data).read_bytes()


def iter_entries(node, path=()):
    """Every entry of a JSON document: its container, its key and its path."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key, (*path, key)
        if isinstance(node[key], dict | list):
            yield from iter_entries(node[key], (*path, key))


def corrupt_array(content, rng):
    array, value = np.load(io.BytesIO(content)), rng.choice(FLOATS)
    if array.dtype.kind != "f":
        array, value = array.astype(int), rng.choice([-1, -2, 99, 2**62])
    change = rng.choice(["one", "one", "all", "reversed", "shorter", "other type"])
    if change in ("one", "all"):
        array.flat[rng.randrange(array.size) if change == "one" and array.size else ...] = value
    elif change == "other type":
        array = array > 0 if array.dtype.kind == "f" else array / 2
    else:
        array = np.flip(array) if change == "reversed" else array.ravel()[1:]
    np.save(content := io.BytesIO(), array.copy(order="C"))
    return content.getvalue(), (change, value)


def make_file_case(rng):
    """Corrupt the bytes of a saved fit, or its JSON or an array with a matching checksum."""
    source = rng.choice(FORMULAS), rng.random() < 0.3
    content = bytearray(get_saved_bytes(*source))
    if rng.random() < 0.15:
        # The last bytes are the zip's directory, which no checksum covers.
        index = len(content) - 1 - rng.randrange(rng.choice([100, 2000, len(content)]))
        content[index : index + rng.choice([1, 1, len(content)])] = change = rng.randbytes(1)
        return (source, index, change), partial(use_file, content, False)
    with zipfile.ZipFile(io.BytesIO(content)) as old:
        members = {name: old.read(name) for name in old.namelist()}
    entries = list(iter_entries(document := json.loads(members["fit.json"])))
    node, key, path = rng.choice(entries)
    if key == "$array":
        members[node[key]], change = corrupt_array(members[node[key]], rng)
    elif isinstance(node[key], str) and rng.random() < 0.3:
        node[key] = change = mutate_text(node[key], rng)
    elif rng.random() < 0.1:
        change = f"without {node.pop(key)}"
    else:
        node[key] = change = rng.choice(VALUES)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as new:
        for name, member in (members | {"fit.json": json.dumps(document)}).items():
            new.writestr(name, member)
    # Drawing takes as long as a hundred cases without it.
    with_report = path[0] == "results" and rng.random() < 0.04
    return (source, path, change), partial(use_file, packed.getvalue(), with_report)


def use_file(content, with_report):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "fit").write_bytes(content)
        fit = wilks.load(Path(directory, "fit"))
        fit.report(Path(directory, "report")) if with_report else fit.save(Path(directory, "again"))
    description = f"{fit.summary()}{fit.diagnose()}{fit!r}"
    return (
        description,
        fit.bse,
        [fit.curve(name) for name in fit.curve_names],
        fit.predict(get_table()),
    )


CASES = {
    "formulas": make_formula_case,
    "curves": make_curve_case,
    "targets": make_target_case,
    "hypotheses": make_hypothesis_case,
    "files": make_file_case,
}


class CaseTimeout(BaseException):
    """Not an `Exception`, so that no handler in the package catches it."""


def raise_timeout(signal_number, frame):
    raise CaseTimeout


def run_case(call, timeout_seconds=TIMEOUT_SECONDS):
    """How a call ended, at which line of the package, and with what message."""
    before = signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout_seconds)
    try:
        with warnings.catch_warnings(action="error"):
            warnings.simplefilter("ignore", wilks.WilksWarning)
            call()
    except (Exception, CaseTimeout) as error:
        frames = traceback.extract_tb(error.__traceback__)
        package_frames = [frame for frame in frames if frame.filename.startswith(wilks.__path__[0])]
        last = (package_frames or frames)[-1]
        outcome = "refused" if isinstance(error, wilks.WilksError) else type(error).__name__
        return outcome, f"{Path(last.filename).name}:{last.lineno}", str(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    return "answered", "", ""


def fuzz_parser(name, seconds, seed):
    """Print a parser's faults and outcome counts, and return whether there was a fault."""
    rng, counts, seen = random.Random(seed), Counter(), set()
    stop = time.process_time() + seconds
    while time.process_time() < stop:
        description, call = CASES[name](rng)
        outcome, location, message = run_case(call)
        if outcome not in ("answered", "refused") and (outcome, location) not in seen:
            print(
                f"{outcome} at {location}: {message[:100]!a}\n    {ascii(description)[:300]}",
                flush=True,
            )
        counts[outcome] += 1
        seen.add((outcome, location))
    location_count = sum(outcome == "refused" for outcome, _ in seen)
    print(f"{name}: {dict(counts)}, refused in {location_count} locations", flush=True)
    return bool(counts.keys() - {"answered", "refused"})


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("seconds", type=float)
    options = parse_options(__doc__, CASES, parser=parser, seed=0)
    faults = [fuzz_parser(name, options.seconds, options.seed) for name in options.names]
    return int(any(faults))


if __name__ == "__main__":
    raise SystemExit(main())
