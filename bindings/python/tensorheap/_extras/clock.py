"""Another machine's CLOCK_MONOTONIC, as it stands to ours."""

from collections import deque


class RemoteClock:
    def __init__(self) -> None:
        #: The round trip and the offset, of the last answers.
        self._readings: deque[tuple[int, int]] = deque(maxlen=64)
        #: Added to its times, it gives ours.
        self.shift = 0

    def add(self, asked: int, its_time: int, answered: int) -> None:
        """It read its clock at some moment between our two times."""
        self._readings.append((answered - asked, (asked + answered) // 2 - its_time))
        round_trip, shift = min(self._readings)
        # It stays while it can be right, so that equal timestamps stay equal.
        if len(self._readings) == 1 or abs(shift - self.shift) > round_trip // 2:
            self.shift = shift
