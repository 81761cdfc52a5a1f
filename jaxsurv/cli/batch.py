"""Many fits, spread over the GPUs present. Each GPU has one worker process, which keeps its compilations."""

import hashlib
import json
import os
import re
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import get_context, parent_process
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import pandas as pd

import jaxsurv as js
from jaxsurv.cli import job
from jaxsurv.cli.outputs import check_distinct
from jaxsurv.cli.variants import criterion_columns, variant_configs, with_differences
from jaxsurv.data.subjects import SubjectColumns
from jaxsurv.data.table import read_table
from jaxsurv.files import atomic, fingerprint, write_table
from jaxsurv.progress import INTERRUPTED
from jaxsurv.results.report import is_report
from jaxsurv.spec.config import FitConfig
from jaxsurv.spec.expression import clean_name
from jaxsurv.spec.formula import parse_formula
from jaxsurv.spec.terms import merge_roles

MOST_LEVELS = 10_000
_RECORD_FILE, _STATUS_FILE = "job.json", "status.csv"
_COLUMNS = ["fit", "status", "skipped", "seconds", "folder", "message"]


@dataclass(frozen=True)
class Task:
    name: str
    folder: Path
    config: FitConfig
    rows: pd.DataFrame | None = None  # one level's; otherwise the worker reads the config's data
    group: str | None = None  # shared by variants that are compared on the same rows
    refusal: str = ""  # why the config's fits could not even be listed


def run_batch(
    configs: dict[Path, FitConfig], by: str | None, out: Path, workers: int | None, report: bool = True
) -> pd.DataFrame:
    """Run every fit that is not finished, and return a row for each."""
    job.check_folder(out)
    job.configure_jax()
    tasks, inputs = list(_tasks(configs, by, out)), [p for c in configs.values() for p in job.inputs_of(c)]
    results = [path for task in tasks for path in job.files_in(task.folder) if path.is_file()]
    for path in (out / _STATUS_FILE, *results):  # one config's results may be another's data
        check_distinct([path], inputs)
    idle: SimpleQueue[Worker] = SimpleQueue()
    gpus = Worker(None).once(_visible_gpus)
    pool = [Worker(gpus[k % len(gpus)] if gpus else None) for k in range(workers or len(gpus) or 1)]
    # BLAS threads that outnumber the cores wait on one another, and set-up takes many times longer.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(max((os.cpu_count() or 1) // len(pool), 1)))
    for worker in pool:
        idle.put(worker)

    def run(task: Task) -> dict[str, Any]:
        worker = idle.get()
        try:
            outcome = worker.call(_fit, task, report)
        except BrokenProcessPool:
            outcome = {"status": "failed", "message": "Its process died, perhaps for lack of memory."}
        finally:
            idle.put(worker)
        print(f"{task.name}: {outcome['status']}", file=sys.stderr)
        return {"fit": task.name, "folder": str(task.folder), "skipped": False} | outcome

    threads = ThreadPoolExecutor(len(pool))
    try:
        outcomes = list(threads.map(run, tasks))
    finally:
        threads.shutdown(cancel_futures=True)
        for worker in pool:
            worker.stop()
    table = with_differences(outcomes, [task.group for task in tasks], _COLUMNS)
    write_table(table, out / _STATUS_FILE)
    return table


def _tasks(configs: dict[Path, FitConfig], by: str | None, out: Path) -> Iterator[Task]:
    stems = Counter(path.stem.casefold() for path in configs)
    for path, config in configs.items():
        if config.fit.checkpoint:
            raise js.InputError(f"{path} sets `checkpoint`, but a batch keeps one in each fit's own folder.")
        name = str(path) if stems[path.stem.casefold()] > 1 else path.stem
        folder = out / _folder_name(name)
        try:
            variants = [
                Task(f"{name}: {variant}", folder / _folder_name(variant), varied, group=name)
                for variant, varied in variant_configs(path, config).items()
            ]
            yield from [
                each for task in variants or [Task(name, folder, config)] for each in _by_level(task, by)
            ]
        except js.InputError as error:
            yield Task(name, folder, config, refusal=str(error))


def _by_level(task: Task, by: str | None) -> Iterator[Task]:
    if by is None:
        yield task
        return
    config = task.config
    columns = SubjectColumns(
        *(name and clean_name(name) for name in (config.id, config.weights, config.background))
    )
    roles = merge_roles([*parse_formula(config.formula).roles.items(), *columns.uses])
    if by in roles:
        raise js.InputError(f"`{by}` is in the model, but is constant within each of its levels.")
    table = read_table(job.data_of(config), roles | {by: "label"}, config.encoding)
    if config.missing != "drop":
        remedy = 'Fill it in, or set `missing = "drop"` to leave those rows out.'
        table.refuse(table.frame[by].isna().to_numpy(), f"`{by}` is missing", remedy)
    if (count := table.frame[by].nunique()) > MOST_LEVELS:
        raise js.InputError(f"`{by}` has {count:,} levels, and a batch takes at most {MOST_LEVELS:,}.")
    for level, rows in table.frame.groupby(by, observed=True):
        label, folder = f": {by} = {level}", task.folder / _folder_name(str(level))
        yield Task(task.name + label, folder, config, rows, task.group and task.group + label)


def _folder_name(name: str) -> str:
    """`name` if it is safe on any file system; otherwise its safe part, with a digest to keep it distinct."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,59}", name):
        return name
    safe = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-")[:50]
    return f"{safe}.{hashlib.sha256(name.encode()).hexdigest()[:8]}".lstrip(".")


class Worker:
    """A process that sees one GPU. If it dies, the next call starts another."""

    def __init__(self, gpu: str | None) -> None:
        self.gpu = gpu
        self._process: ProcessPoolExecutor | None = None

    def call(self, function: Any, *arguments: Any) -> Any:
        self._process = self._process or ProcessPoolExecutor(
            1, get_context("spawn"), _start_worker, (self.gpu,)
        )
        try:
            return self._process.submit(function, *arguments).result()
        except BrokenProcessPool:
            self.stop()
            raise

    def once(self, function: Any) -> Any:
        try:
            return self.call(function)
        finally:
            self.stop()

    def stop(self) -> None:
        if self._process:
            self._process.shutdown()
        self._process = None


def _start_worker(gpu: str | None) -> None:
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    warnings.simplefilter("ignore", js.ConvergenceWarning)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A killed batch must not leave a worker that holds its GPU and writes to its folders."""
    if parent := parent_process():
        parent.join()
        os._exit(job.FAILED)


def _visible_gpus() -> list[str]:
    import jax

    count = jax.local_device_count() if jax.default_backend() == "gpu" else 0
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (listed.split(",") if listed else [str(index) for index in range(count)])[:count]


def _fit(task: Task, report: bool = False) -> dict[str, Any]:
    if task.refusal:
        return {"status": "bad input", "message": task.refusal}
    start, record = time.perf_counter(), task.folder / _RECORD_FILE
    try:
        model = job.build_model(task.config, job.data_of(task.config) if task.rows is None else task.rows)
        study, settings = (
            model.definition.study,
            task.config.model_dump(exclude={"data", "graph", "graph_regions"}),
        )
        identity = fingerprint([settings, bool(task.group), study.to_dict()], study.frame)
        with suppress(OSError, ValueError, KeyError):
            done = json.loads(record.read_text())
            written = all((task.folder / name).exists() for name in (job.FIT_FILE, job.SUMMARY_FILE))
            if written and done["fingerprint"] == identity:
                if report and not is_report(task.folder / job.REPORT_FILE):
                    done = _with_report(done, js.load(task.folder / job.FIT_FILE), task.folder)
                return done | {"skipped": True}
        job.check_folder(task.folder, job.inputs_of(task.config))
        fit = job.run_fit(model, task.config, task.folder, progress=False)
        if finished := INTERRUPTED not in fit.sampling.problems:
            record.unlink(missing_ok=True)
        job.write_results(fit, task.folder)
        outcome = {
            "status": "converged" if fit.converged else "unconverged",
            "seconds": round(time.perf_counter() - start, 1),
            "message": "; ".join(fit.sampling.problems),
        } | (criterion_columns(fit) if task.group else {})
        if finished:
            with atomic(record) as scratch:
                scratch.write_text(json.dumps(outcome | {"fingerprint": identity}))
        return _with_report(outcome, fit, task.folder) if report else outcome
    except js.InputError as error:
        return {"status": "bad input", "message": str(error)}
    except Exception as error:  # one fit's failure must not end the others
        return {"status": "failed", "message": f"{type(error).__name__}: {error}"}


def _with_report(outcome: dict[str, Any], fit: js.Fit, folder: Path) -> dict[str, Any]:
    messages = [outcome["message"], job.write_report(fit, folder)]
    return outcome | {"message": "; ".join(filter(None, messages))}
