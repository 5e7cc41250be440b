"""The interface through which a recording is rendered, whatever the type of its frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from rich.console import Console, RenderableType

from arena.board import Cell
from arena.runtime.recording import Recording

type FileEncoder = Callable[[], bytes | str]


class Swatch(NamedTuple):
    """The mark of one side in a key."""

    color: str
    """A CSS color, or "" if the game draws the side in a color that the arena does not know."""
    symbol: str = ""


class Renderer(ABC):
    """Renders one recording. `arena.drawing.registry.create_renderer` selects the subclass by `Game.renderer`."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording

    @property
    def last_index(self) -> int:
        """The index of the last frame."""
        return len(self.recording.frames) - 1

    @property
    def has_pictures(self) -> bool:
        """Whether the frames contain images, which make a replay page much larger."""
        return False

    def with_pictures(self) -> Self:
        """Return a renderer whose frames include the images that the recording omitted, if this type uses images."""
        return self

    @abstractmethod
    def draw_terminal(self, index: int, console: Console) -> RenderableType:
        """Return frame `index`, sized to fit `console`."""

    def draw_prompt(
        self, frame: object, role: str, console: Console, legal_cells: Collection[Cell] = ()
    ) -> RenderableType:
        """Return the last position as a human in `role` may see it, with the verdict if the game has ended.

        Args:
            frame: The result of `Batch.draw` for that role.
            role: The human's role.
            console: The console whose size and colours to use.
            legal_cells: The cells of a board to mark as legal moves.
        """
        return self.draw_terminal(self.last_index, console)

    @abstractmethod
    def draw_rgb_array(self, index: int) -> NDArray[np.uint8]:
        """Return frame `index` as pixels, shape `[height, width, 3]`."""

    @abstractmethod
    def get_file_encoders(self) -> Mapping[str, FileEncoder]:
        """Return the function that produces the content of each supported file suffix, except `.html`."""

    @abstractmethod
    def get_page_data(self) -> dict[str, object]:
        """Return the JSON object that `web/replay.js` reads, without the key `events`."""

    def list_events(self) -> list[tuple[int, str]]:
        """Return the frame index and description of each event that a replay page marks on its timeline."""
        return []

    @abstractmethod
    def list_swatches(self) -> list[Swatch]:
        """Return the mark that identifies each side in a replay page."""

    def explain_ending(self) -> str:
        """Return a sentence that says why the game ended, or "" if the verdict suffices or it is in progress."""
        return self.recording.explanation if self.recording.reason else ""
