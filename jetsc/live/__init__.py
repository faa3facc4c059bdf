"""Turns the text lines that `jetsc stream` receives into samples for a model's streams.

Lines from many devices are interleaved, and each names its device with a *stream id*. A *run* is
an id's samples from its first line until it ends; the model sees each run as one series, and the
id can then start another. Each batch of lines passes through these modules in turn:

1. `records` splits the lines into cells, as JSON or as CSV (`tables`), and `columns` finds the
   role of each cell.
2. `lines` parses the cells into `messages`, with `timestamps` for the times.
3. `repeats` drops the lines that the source has sent before.
4. `runs` assigns each new line to a run, and handles jumps in time.
5. `tracks` assembles a run's lines into samples, and fills gaps.
6. `processor` pushes the samples to the model, and collects the output rows.

`state` holds what must survive a restart, and `mqtt` connects to a broker. The behaviour that a
user sees is described in docs/live.md.
"""
