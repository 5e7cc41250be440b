"""Strongly connected components, cycles and the Laplacian of a graph, given as an adjacency matrix."""

import numpy as np
from numpy.typing import NDArray


def find_strong_components(edges: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Label each node with the lowest index in its strongly connected component, shape `[node_count]`.

    This is Kosaraju's algorithm. SciPy's is not used, because importing it would slow the start of `arena leaderboard`.
    """
    is_unvisited = np.ones(len(edges), np.bool_)
    postorder = [node for root in range(len(edges)) for node in _search_depth_first(edges, root, is_unvisited)]
    reversed_edges = np.ascontiguousarray(edges.T)
    is_unvisited[:] = True
    labels = np.zeros(len(edges), np.int64)
    for root in reversed(postorder):
        if component := _search_depth_first(reversed_edges, root, is_unvisited):
            labels[component] = min(component)
    return labels


def _search_depth_first(edges: NDArray[np.bool_], root: int, is_unvisited: NDArray[np.bool_]) -> list[int]:
    """Return in postorder the unvisited nodes that `root` reaches, and clear them in `is_unvisited`."""
    stack = [root] if is_unvisited[root] else []
    postorder = []
    while stack:
        is_unvisited[stack[-1]] = False
        is_successor = edges[stack[-1]] & is_unvisited
        if is_successor[successor := int(is_successor.argmax())]:
            stack.append(successor)
        else:
            postorder.append(stack.pop())
    return postorder


def compute_laplacian(weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the Laplacian of a symmetric matrix of edge weights."""
    laplacian: NDArray[np.float64] = np.diag(weights.sum(axis=1)) - weights
    return laplacian


def find_cycles(beats: NDArray[np.bool_]) -> list[list[int]]:
    """Return a shortest cycle through each node that lies on one, skipping nodes that an earlier cycle contains."""
    labels = find_strong_components(beats)
    cycles: list[list[int]] = []
    covered_nodes: set[int] = set()
    for start_node in np.flatnonzero(np.bincount(labels)[labels] > 1).tolist():
        if start_node not in covered_nodes:
            cycles.append(_find_shortest_cycle(beats, start_node, labels == labels[start_node]))
            covered_nodes.update(cycles[-1])
    return cycles


def _find_shortest_cycle(beats: NDArray[np.bool_], start_node: int, is_unvisited: NDArray[np.bool_]) -> list[int]:
    """Search breadth-first among the nodes in `is_unvisited`, which are the component of `start_node`."""
    parents = np.zeros(len(beats), np.int64)
    is_unvisited[start_node] = False
    queue = [start_node]
    for node in queue:
        successors = np.flatnonzero(beats[node] & is_unvisited)
        parents[successors] = node
        is_unvisited[successors] = False
        if (closing_nodes := successors[beats[successors, start_node]]).size:
            break
        queue += successors.tolist()
    cycle = [int(closing_nodes[0])]
    while cycle[-1] != start_node:
        cycle.append(int(parents[cycle[-1]]))
    return cycle[::-1]
