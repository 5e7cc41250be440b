"""The registry of built-in algorithms. It imports nothing, so that the settings can list the names."""

BUILTIN_ALGORITHMS = {
    "dqn": "arena.agents.algorithms.dqn:DQN",
    "double": "arena.agents.algorithms.dqn:DOUBLE_DQN",
    "dueling": "arena.agents.algorithms.dqn:DUELING_DQN",
    "d3qn": "arena.agents.algorithms.dqn:D3QN",
    "qrdqn": "arena.agents.algorithms.qrdqn:QRDQN",
    "rainbow": "arena.agents.algorithms.rainbow:RAINBOW",
    "q-table": "arena.agents.algorithms.tabular_q:TABULAR_Q",
    "ddpg": "arena.agents.algorithms.ddpg:DDPG",
    "ppo": "arena.agents.algorithms.ppo:PPO",
    "alphazero": "arena.agents.algorithms.alphazero:ALPHAZERO",
}
"""For each value of `--algo`, the `module:attribute` of its `AlgorithmSpec`."""
