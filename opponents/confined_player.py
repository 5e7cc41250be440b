"""A confined player for callers that expect one in their own process."""

import functools
from dataclasses import dataclass

from arena.game import Game
from arena.opponents.isolation.launcher import Launcher
from arena.opponents.isolation.subprocess_player import ResourceLimits, SubprocessPlayer
from arena.opponents.sources.player_source import PlayerSource
from arena.runtime.player import LocalPlayer, RoleController
from arena.runtime.role_binding import raise_fault
from arena.runtime.sandbox_policy import SandboxPolicy
from arena.settings import Settings
from arena.type_aliases import Action
from arena.view import View


@dataclass(frozen=True, eq=False, kw_only=True)
class ConfinedPlayer(LocalPlayer):
    """Forwards each decision to a host, which ends when this object is closed or garbage-collected."""

    hosted_player: SubprocessPlayer

    def create_controller(self, role: str) -> RoleController:
        return self.hosted_player.create_controller(role)

    def close(self) -> None:
        self.hosted_player.close()


class _HostedInstance:
    """The batched player that `pilot` calls."""

    def __init__(self, player: SubprocessPlayer, role: str) -> None:
        self._player = player
        self._controller = player.create_controller(role)

    def act(self, view: View) -> Action:
        flat_actions, faults, _ = self._controller.select_actions(view)
        if faults:
            raise_fault(self._player, faults[0])
        return self._controller.action_codec.unflatten_actions(flat_actions)


def load_confined_player(
    source: PlayerSource, game: Game, rules: Settings, entry_role: str, policy: SandboxPolicy
) -> ConfinedPlayer:
    """Start a host for `source`, under the default limits. Raises ArenaError if the player does not load."""
    hosted_player = SubprocessPlayer(Launcher(), source, game, rules, ResourceLimits(sandbox=policy), ("loaded",))
    hosted_player.check_loading(entry_role)
    role = game.resolve_role(entry_role)
    return ConfinedPlayer(
        source.name,
        game,
        rules,
        create_instance=functools.partial(_HostedInstance, hosted_player, role),
        batched=True,
        kinds=hosted_player.create_controller(role).kinds,
        reload_fn=functools.partial(load_confined_player, source, game, rules, entry_role, policy),
        hosted_player=hosted_player,
    )
