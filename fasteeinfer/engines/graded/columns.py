"""The columns of a graded network's weights: one for each stream, then those that single cultures have."""

import numpy as np

from fasteeinfer.models.graded.streams import Streams
from fasteeinfer.utils import Floats

from .timeline import Timeline

LEAST_ROWS = 3  # of a culture, to show an offset or an unrecorded push of its own


class Columns:
    def __init__(self, streams: Streams, timeline: Timeline, push_values: Floats) -> None:
        self._streams = streams
        self._cultures = len(timeline.firsts)
        is_followed = np.add.reduceat(1 * timeline.is_read, timeline.firsts) >= LEAST_ROWS
        wanted = np.zeros((len(streams.own), self._cultures), bool)
        for row, stream in zip(wanted, streams.own - streams.first_push, strict=True):
            kind = streams.pushes[stream].kind
            acted = np.add.reduceat(push_values[stream], timeline.firsts) > 0
            row[:] = acted if kind == "action" else is_followed & (kind == "found" or self._cultures > 1)
        self.own_place, self.own_culture = np.nonzero(wanted)  # of the columns that follow the streams'
        self.stream_of_column = np.append(np.arange(len(streams)), streams.own[self.own_place]).astype(
            np.longlong
        )
        whole = np.tile([[0], [len(timeline)]], len(streams))
        self.ranges = np.hstack([whole, timeline.starts[[self.own_culture, self.own_culture + 1]]]).astype(
            np.longlong, order="C"
        )
        self.stream_of_component = streams.of_component
        self.component_of_stream = np.full(len(streams), -1, np.longlong)
        self.component_of_stream[streams.of_sources] = streams.sources
        self.is_edge = (self.component_of_stream >= 0).astype(np.uint8)
        kinds = [""] * streams.first_push + [push.kind for push in streams.pushes]
        self.is_per_step = np.isin(kinds, ("course", "action"))[self.stream_of_column].astype(np.uint8)

    def __len__(self) -> int:
        return len(self.stream_of_column)

    def own_weights(self, weights: Floats) -> Floats:
        """[stream in `Streams.own`, component, culture], from weights [component, column]."""
        own = np.zeros((len(self._streams.own), len(weights), self._cultures))
        own[self.own_place, :, self.own_culture] = weights[:, len(self._streams) :].T
        return own
