"""Names for values whose structure follows a Gymnasium space, and is therefore known only at run time."""

from typing import Any

type ArrayTree = Any
"""An array, None, or a dict or tuple of array trees. In a batch, every array has the leading axis `B`."""
type Observation = Any
"""A value of an observation space, or an `ArrayTree` of `B` of them."""
type ActionMask = Any
"""A mask in the form that `action_space.sample(mask=...)` takes, or an `ArrayTree` of `B` of them. None allows all."""
type Action = Any
"""A value of an action space, or an `ArrayTree` of `B` of them."""
