"""The native code that calls kernels, on one thread or on several.

It runs a *job*: an array of 64-bit words, in which a header is followed by rows. Most rows call a
kernel. One at each end of a loop's body jumps, and one for each NumPy call pauses, so that Python
can make that call. A long loop also pauses by itself now and then, so that Ctrl-C stops it.
"""

from __future__ import annotations

from .instructions import Register

# The header.
# A link is (a table's entry, where an array's address is, an offset). Zeros end them.
LINKS, TABLES, PATIENCE, LATEST, RESUME, RUNNING, SHARED_ROW, HELPERS, HEADER_WORDS = range(9)
# A row that calls a kernel. In the other rows, the first word is one of END, JUMP and PAUSE.
CHUNKS, KERNEL, TABLE, TAKEN, DONE = range(5)
CONTROL, BODY, AFTER, BY, WORK, ROW_WORDS = range(1, 7)  # a row that jumps
END, JUMP, PAUSE = 0, -1, -2
COUNTER, COUNT, GOES_ON = range(3)  # a loop's control words
PAUSE_AFTER = 20_000_000  # entries computed


def run(job: Register) -> Register:
    """Go through the rows from `job[RESUME]` on. Leaves there where to go on, or 0 at the end."""
    code = job.code
    now = {"row": job[RESUME], "work": code.number(0)}
    job[RUNNING], job[RESUME] = 1, 0
    with code.when(now["row"] == 0):
        _link(job)
    with code.loop(now) as go_on_if:
        row = job + 8 * HEADER_WORDS + 8 * ROW_WORDS * now["row"]
        chunks = row[CHUNKS]
        go_on_if(chunks != END)
        now["row"] += 1
        with code.when(chunks == 1):
            row[KERNEL](job[TABLES] + row[TABLE], 0)
        with code.when(chunks > 1):
            _together(job, row)
        with code.when(chunks == JUMP, now):
            control = row[CONTROL]
            control[COUNTER] = counter = control[COUNTER] + row[BY]
            now |= {"row": row[AFTER], "work": now["work"] + row[WORK]}
            with code.when(counter.op("below", control[COUNT]) & (control[GOES_ON] != 0), now):
                now["row"] = row[BODY]
        with code.when((chunks == PAUSE) | (now["work"] > PAUSE_AFTER)):
            job[RESUME], job[RUNNING] = now["row"], 0
            code.leave(job)
    job[RUNNING] = 0
    return job


def _link(job: Register) -> None:
    """Put the addresses of this call's inputs and outputs into the kernels' tables."""
    at = {"link": job[LINKS]}
    with job.code.loop(at) as go_on_if:
        entry, array, offset = (at["link"][k] for k in range(3))
        go_on_if(array != 0)
        job[TABLES][entry] = array[0] + offset
        at["link"] += 8 * 3


def _together(job: Register, row: Register) -> None:
    """Offer a kernel's chunks to the helpers, do the others, and wait until all are done."""
    row[DONE] = 0
    row[TAKEN] = 0
    job[SHARED_ROW] = row
    _take_chunks(job, row, from_front=True)
    with job.code.loop({}) as go_on_if:
        go_on_if(row[DONE] != row[CHUNKS])


def _take_chunks(job: Register, row: Register, from_front: bool) -> None:
    """Helpers start from the back, so that a core mostly meets data that is already in its cache.

    The two halves of the word `TAKEN` count what has gone from each end.
    """

    def ends(taken: Register) -> tuple[Register, Register]:
        return taken & (2**32 - 1), row[CHUNKS] - (taken >> 32)

    with job.code.loop({}) as go_on_if:
        first, end = ends(row[TAKEN])  # looking first is quicker than trying
        go_on_if(first < end)
        first, end = ends(row.increase(TAKEN, 1 if from_front else 2**32))
        go_on_if(first < end)
        row[KERNEL](job[TABLES] + row[TABLE], first if from_front else end - 1)
        row.increase(DONE, 1)


def assist(job: Register) -> Register:
    """What a helper thread runs. Waking a thread takes longer than most kernels do, so it keeps
    looking for chunks until the job has stopped, and for a while after, unless another begins."""
    job.increase(HELPERS, 1)
    left = {"looks": job[PATIENCE]}
    with job.code.loop(left) as go_on_if:
        row = job[SHARED_ROW]
        with job.code.when(row != 0):
            _take_chunks(job, row, from_front=False)
        still_left = (job[LATEST][0] == job).choose(left["looks"] - 1, 0)
        left["looks"] = (job[RUNNING] != 0).choose(job[PATIENCE], still_left)
        go_on_if(left["looks"] > 0)
    return job.increase(HELPERS, -1)
