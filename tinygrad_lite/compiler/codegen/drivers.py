"""The native code that calls kernels, on one thread or on several.

A job is the words (links, current step, helpers at work, how long they linger, where to resume,
whether it is running), then its steps. A link is (a table entry, where an array's address is kept,
an offset), and says how to fill in the address of an input or output. A step is (kernel, table,
chunks, chunks taken, chunks done, a spare word). Both lists end in a null.

In place of its chunks, a step may have TURN: (its loop's first step, the loop's control words,
TURN, the step after the loop, how far to move the counter, the work in one round). Or it has
PAUSE, and Python does that step. A long loop pauses by itself now and then, so Ctrl-C stops it.
"""

RESUME, HEADER_WORDS, STEP_WORDS = 4, 6, 6
TURN, PAUSE = -1, -2

DRIVERS = """
define internal void @link(ptr %links) nounwind {
entry:
  br label %next
next:
  %at = phi ptr [%links, %entry], [%rest, %fill]
  %link = load {ptr, ptr, i64}, ptr %at
  %target = extractvalue {ptr, ptr, i64} %link, 0
  %more = icmp ne ptr %target, null
  br i1 %more, label %fill, label %end
fill:
  %place = extractvalue {ptr, ptr, i64} %link, 1
  %offset = extractvalue {ptr, ptr, i64} %link, 2
  %data = load ptr, ptr %place
  %address = getelementptr i8, ptr %data, i64 %offset
  store ptr %address, ptr %target
  %rest = getelementptr i64, ptr %at, i64 3
  br label %next
end:
  ret void
}

define void @run(ptr %job) nounwind {
entry:
  %current = getelementptr i64, ptr %job, i64 1
  %resume = getelementptr i64, ptr %job, i64 4
  %running = getelementptr i64, ptr %job, i64 5
  %first = getelementptr i64, ptr %job, i64 6
  store atomic i64 1, ptr %running monotonic, align 8
  %paused.at = load ptr, ptr %resume
  store ptr null, ptr %resume
  %fresh = icmp eq ptr %paused.at, null
  br i1 %fresh, label %start, label %next
start:
  %links = load ptr, ptr %job
  call void @link(ptr %links)
  br label %next
next:
  %step = phi ptr [%paused.at, %entry], [%first, %start], [%rest, %alone], [%rest, %wait],
                  [%after, %turn], [%kernel, %again]
  %spent = phi i64 [0, %entry], [0, %start], [%spent, %alone], [%spent, %wait],
                   [%spent, %turn], [%more.spent, %again]
  %rest = getelementptr i64, ptr %step, i64 6
  %fields = load {ptr, ptr, i64}, ptr %step
  %kernel = extractvalue {ptr, ptr, i64} %fields, 0
  %table = extractvalue {ptr, ptr, i64} %fields, 1
  %chunks = extractvalue {ptr, ptr, i64} %fields, 2
  switch i64 %chunks, label %together [i64 0, label %end
                                       i64 1, label %alone
                                       i64 -1, label %turn
                                       i64 -2, label %pause]
turn:
  %after.at = getelementptr i64, ptr %step, i64 3
  %more = load {ptr, i64, i64}, ptr %after.at
  %after = extractvalue {ptr, i64, i64} %more, 0
  %by = extractvalue {ptr, i64, i64} %more, 1
  %work = extractvalue {ptr, i64, i64} %more, 2
  %control = load {i64, i64, i8}, ptr %table
  %old = extractvalue {i64, i64, i8} %control, 0
  %count = extractvalue {i64, i64, i8} %control, 1
  %flag = extractvalue {i64, i64, i8} %control, 2
  %counter = add i64 %old, %by
  store i64 %counter, ptr %table
  %in.range = icmp ult i64 %counter, %count
  %wanted = icmp ne i8 %flag, 0
  %goes.on = and i1 %in.range, %wanted
  br i1 %goes.on, label %again, label %next
again:
  %more.spent = add i64 %spent, %work
  %tired = icmp sgt i64 %more.spent, 20000000
  br i1 %tired, label %pause, label %next
pause:
  %later = phi ptr [%rest, %next], [%kernel, %again]
  store ptr %later, ptr %resume
  br label %end
alone:
  call void %kernel(ptr %table, i64 0)
  br label %next
together:
  %taken = getelementptr i64, ptr %step, i64 3
  %done = getelementptr i64, ptr %step, i64 4
  store atomic i64 0, ptr %done release, align 8
  store atomic i64 0, ptr %taken release, align 8
  store atomic ptr %step, ptr %current release, align 8
  call void @work(ptr %step, i1 true)
  br label %wait
wait:
  %finished = load atomic i64, ptr %done acquire, align 8
  %all = icmp eq i64 %finished, %chunks
  br i1 %all, label %next, label %wait
end:
  store atomic i64 0, ptr %running monotonic, align 8
  ret void
}

; Do chunks until none is left. The leader takes them from the front and helpers from the back,
; so that a core mostly meets data that is already in its cache.
define internal void @work(ptr %step, i1 %leads) nounwind {
entry:
  %fields = load {ptr, ptr, i64}, ptr %step
  %kernel = extractvalue {ptr, ptr, i64} %fields, 0
  %table = extractvalue {ptr, ptr, i64} %fields, 1
  %chunks = extractvalue {ptr, ptr, i64} %fields, 2
  %taken = getelementptr i64, ptr %step, i64 3
  %done = getelementptr i64, ptr %step, i64 4
  %one = select i1 %leads, i64 1, i64 4294967296
  br label %look
look:
  %both = load atomic i64, ptr %taken acquire, align 8
  %front = and i64 %both, 4294967295
  %back = lshr i64 %both, 32
  %total = add i64 %front, %back
  %more = icmp ult i64 %total, %chunks
  br i1 %more, label %take, label %end
take:
  %after = add i64 %both, %one
  %swap = cmpxchg ptr %taken, i64 %both, i64 %after acq_rel acquire
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %do, label %look
do:
  %last = sub i64 %chunks, 1
  %from.back = sub i64 %last, %back
  %chunk = select i1 %leads, i64 %front, i64 %from.back
  call void %kernel(ptr %table, i64 %chunk)
  atomicrmw add ptr %done, i64 1 release
  br label %look
end:
  ret void
}

; Waking a thread takes longer than most kernels do, so a helper keeps looking until the job has
; stopped, and for a while after.
define void @help(ptr %job) nounwind {
entry:
  %current = getelementptr i64, ptr %job, i64 1
  %helpers = getelementptr i64, ptr %job, i64 2
  %linger.at = getelementptr i64, ptr %job, i64 3
  %linger = load i64, ptr %linger.at
  %running.at = getelementptr i64, ptr %job, i64 5
  atomicrmw add ptr %helpers, i64 1 monotonic
  br label %look
look:
  %patience = phi i64 [%linger, %entry], [%left, %look]
  %step = load atomic ptr, ptr %current acquire, align 8
  call void @work(ptr %step, i1 false)
  %less = sub i64 %patience, 1
  %running = load atomic i64, ptr %running.at monotonic, align 8
  %needed = trunc i64 %running to i1
  %left = select i1 %needed, i64 %linger, i64 %less
  %stay = icmp sgt i64 %left, 0
  br i1 %stay, label %look, label %end
end:
  atomicrmw sub ptr %helpers, i64 1 monotonic
  ret void
}
"""
