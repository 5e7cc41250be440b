"""Ten scripted duel players of different styles, for testing a player against opponents that it has not met.

Each one's constants were fitted to its score against `champion`, by the cross-entropy method. `lookahead` was tuned
against Diver, FlatTurner, Jinker, LagPursuer and Scissors. The other five are held out: tune nothing on them.
"""

import numpy as np

from arena.duel import Action, steer

UP = np.array([0.0, 0.0, 1.0])
G = 9.81
# For each action, the change of load, of throttle, and of roll in radians.
ACTION_EFFECTS = [(0, 0, 0), (3, 0, 0), (-3, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1.047), (0, 0, -1.047)]


def dot(a, b):
    return (a * b).sum(axis=-1)


def normalize(vectors):
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)


def scale(factors, vectors):
    return np.asarray(factors)[..., None] * vectors


def select_vectors(condition, a, b):
    return np.where(condition[:, None], a, b)


def is_near_floor(aircraft):
    return aircraft.position[:, 2] + 7 * aircraft.speed * np.minimum(aircraft.forward[:, 2], 0) < 1000


def compute_roll_error(aircraft, direction):
    """Return the roll to the right, in degrees, that puts `direction` overhead."""
    right = np.cross(aircraft.forward, aircraft.lift)
    return np.degrees(np.arctan2(dot(direction, right), dot(direction, aircraft.lift)))


def select_control(aircraft, roll_error, load, speed, roll_tolerance=30, is_load_first=False):
    """Return the action that corrects the roll, else the load, else the speed."""
    load_error = np.clip(load, -3, 9) - aircraft.load
    needs_load = np.abs(load_error) > 1.5
    needs_roll = (np.abs(roll_error) > roll_tolerance) & ~(needs_load & is_load_first)
    return np.select(
        [
            needs_roll,
            needs_load,
            (aircraft.speed > speed) & (aircraft.throttle > 0),
            (aircraft.speed < speed) & (aircraft.throttle < 1),
        ],
        [
            np.where(roll_error > 0, Action.ROLL_RIGHT, Action.ROLL_LEFT),
            np.where(load_error > 0, Action.LOAD_UP, Action.LOAD_DOWN),
            Action.THROTTLE_DOWN,
            Action.THROTTLE_UP,
        ],
        Action.STEADY,
    )


def turn_toward(aircraft, direction, gain, speed, roll_tolerance=30, max_load=9):
    direction = normalize(direction)
    angle = np.arccos(np.clip(dot(direction, aircraft.forward), -1, 1))
    roll_error = compute_roll_error(aircraft, direction) * (angle > 0.1)
    return select_control(aircraft, roll_error, np.minimum(1 + gain * angle, max_load), speed, roll_tolerance)


class Style:
    """Climbs near the floor, and otherwise plays `select_actions`."""

    batched = True

    def act(self, view):
        return np.where(is_near_floor(view.me), steer(view, view.me.position + 1000 * UP), self.select_actions(view))


class Diver(Style):
    """Leads its target, and changes height when the opponent points at it."""

    depth = -0.315
    defend_angle = 110
    attack_angle = 65.5
    gain = 7.65
    speed = 203
    lead = 0.166

    def select_actions(self, view):
        sight = normalize(view.foe.position - view.me.position)
        is_threatened = (180 - view.aspect_deg < self.defend_angle) & (view.ata_deg > self.attack_angle)
        aim = select_vectors(is_threatened, sight - scale(self.depth, UP), sight + scale(self.lead, view.foe.forward))
        return turn_toward(view.me, aim, self.gain, self.speed)


class EnergyFighter(Style):
    """Approaches from above, and eases its turn when it is slow."""

    min_speed = 158
    attack_angle = 41.8
    climb = 0.0932
    cruise_load = 3.67
    gain = 17.1
    lead = 0.00639
    attack_range = 2370

    def select_actions(self, view):
        sight = normalize(view.foe.position - view.me.position)
        attack = turn_toward(view.me, sight + scale(self.lead, view.foe.forward), self.gain, np.inf)
        climb = turn_toward(view.me, sight + scale(self.climb, UP), self.gain, np.inf)
        sustain = turn_toward(view.me, sight - 0.3 * UP, self.gain, np.inf, max_load=self.cruise_load)
        is_slow = (view.me.speed < self.min_speed) & (view.ata_deg > self.attack_angle)
        return np.select([is_slow, view.range > self.attack_range], [sustain, climb], attack)


class FlatTurner(Style):
    """Turns in the horizontal plane, and holds its height with the bank angle."""

    bank = 83.7
    gain = 6.62
    height_gain = 67.5
    speed = 205
    lead_seconds = 1.76
    attack_angle = 42.5

    def select_actions(self, view):
        me = view.me
        sight = normalize(view.foe.position + scale(self.lead_seconds * view.foe.speed, view.foe.forward) - me.position)
        bearing = np.arctan2(np.cross(sight, me.forward)[:, 2], dot(sight[:, :2], me.forward[:, :2]))
        bank = np.sign(bearing) * (self.bank + self.height_gain * (me.forward[:, 2] - sight[:, 2]))
        roll_error = (bank - me.bank_deg + 180) % 360 - 180
        turn = select_control(me, roll_error, 1 + self.gain * np.abs(bearing), self.speed)
        return np.where(view.ata_deg < self.attack_angle, turn_toward(me, sight, self.gain, self.speed), turn)


class Greedy(Style):
    """Predicts both aircraft a few seconds ahead for each action, and takes the best angles."""

    seconds = 3
    foe_seconds = 3.39
    caution = 0.705
    speed_weight = 0.00171
    lift_weight = 0.316

    def select_actions(self, view):
        me = view.me
        foe = view.foe
        right = np.cross(me.forward, me.lift)
        foe_forward = normalize(foe.forward + scale(self.foe_seconds * G * foe.load / foe.speed, foe.lift))
        foe_position = foe.position + scale(self.foe_seconds * foe.speed / 2, foe.forward + foe_forward)
        scores = []
        for load_step, throttle_step, roll in ACTION_EFFECTS:
            load = np.minimum(np.clip(me.load + load_step, -3, 9), 7 * (me.speed / 200) ** 2)
            lift = np.cos(roll) * me.lift + np.sin(roll) * right
            forward = normalize(me.forward + scale(self.seconds * G / me.speed, scale(load, lift) - UP))
            sight = normalize(foe_position - me.position - scale(self.seconds * me.speed / 2, me.forward + forward))
            speed_gain = self.seconds * G * (np.clip(me.throttle + throttle_step, 0, 1) - 0.02 * load**2)
            scores.append(
                -np.arccos(dot(forward, sight).clip(-1, 1))
                + self.caution * np.arccos(-dot(foe_forward, sight).clip(-1, 1))
                + self.speed_weight * speed_gain
                + self.lift_weight * dot(lift, sight)
            )
        return np.argmax(scores, axis=0)


class Jinker(Style):
    """Pulls the maximum load toward a lead point, and rolls at random when it is threatened."""

    probability = 0.25
    threat_angle = 10.9
    threat_range = 1250
    lead = 0.348
    pull_angle = 48.1

    def select_actions(self, view):
        action = steer(view, view.foe.position + scale(self.lead * view.range, view.foe.forward))
        is_pulling = (view.ata_deg > self.pull_angle) & (action < Action.ROLL_RIGHT)
        action = np.where(is_pulling, np.where(view.me.load < 9, Action.LOAD_UP, Action.THROTTLE_UP), action)
        is_threatened = (180 - view.aspect_deg < self.threat_angle) & (view.range < self.threat_range)
        jink = np.where(view.chance < self.probability / 2, Action.ROLL_LEFT, Action.ROLL_RIGHT)
        return np.where(is_threatened & (view.chance < self.probability), jink, action)


class Jouster(Style):
    """Aims at where the opponent's turn will take it, and accepts a head-on pass."""

    lead_seconds = 2.12
    turn_seconds = 2.28
    gain = 5.88
    speed = 171
    roll_tolerance = 35
    drift_seconds = 1.49

    def select_actions(self, view):
        foe = view.foe
        aim = (
            foe.position
            + scale(self.lead_seconds * foe.speed, foe.forward)
            + scale(self.turn_seconds * G * foe.load, foe.lift)
        )
        origin = view.me.position + scale(self.drift_seconds * view.me.speed, view.me.forward)
        return turn_toward(view.me, aim - origin, self.gain, self.speed, self.roll_tolerance)


class LagPursuer(Style):
    """Aims above and behind the opponent, and matches its speed."""

    lag = 232
    attack_range = 438
    height = 233
    gain = 16.2
    overtake = 78.7
    lead = 0.0602

    def select_actions(self, view):
        foe = view.foe
        offset = select_vectors(
            view.range > self.attack_range,
            scale(self.height, UP) - scale(self.lag, foe.forward),
            scale(self.lead * view.range, foe.forward),
        )
        return turn_toward(view.me, foe.position + offset - view.me.position, self.gain, foe.speed + self.overtake)


class Navigator(Style):
    """Proportional navigation: it accelerates against the rotation of the line of sight."""

    rate_gain = 1.18
    angle_gain = 6.29
    speed = 195
    roll_tolerance = 35.9
    min_load = 0.678

    def select_actions(self, view):
        me = view.me
        foe = view.foe
        sight = normalize(foe.position - me.position)
        sight_rate = scale(1 / view.range, np.cross(sight, scale(foe.speed, foe.forward) - scale(me.speed, me.forward)))
        command = scale(self.rate_gain * me.speed / G, np.cross(sight_rate, me.forward)) + UP
        command += scale(
            self.angle_gain * np.radians(view.ata_deg), normalize(sight - scale(dot(sight, me.forward), me.forward))
        )
        magnitude = np.linalg.norm(command, axis=1)
        roll_error = compute_roll_error(me, command) * (magnitude > self.min_load)
        return select_control(
            me,
            roll_error,
            np.where(np.abs(roll_error) < 90, dot(command, me.lift), me.load),
            self.speed,
            self.roll_tolerance,
        )


class Scissors(Style):
    """Pulls before it rolls, climbs as it turns, and limits its speed when close."""

    speed = 228
    brake_range = 2770
    gain = 9.5
    climb = 0.354
    lead = -0.0557
    roll_tolerance = 34.6

    def select_actions(self, view):
        me = view.me
        aim = (
            normalize(view.foe.position - me.position)
            + scale(self.lead, view.foe.forward)
            + scale(self.climb * view.ata_deg / 90, UP)
        )
        speed = np.where(view.range < self.brake_range, self.speed, np.inf)
        return select_control(
            me,
            compute_roll_error(me, aim),
            self.gain * np.radians(view.ata_deg),
            speed,
            self.roll_tolerance,
            is_load_first=True,
        )


class Sniper(Style):
    """Approaches at an offset, and then turns in."""

    turn_range = 3970
    commit_angle = 79.7
    side = 0.273
    lead = 0.183
    gain = 8.59
    speed = 195

    def select_actions(self, view):
        sight = normalize(view.foe.position - view.me.position)
        offset = normalize(view.me.forward - scale(dot(view.me.forward, sight), sight))
        is_committed = (view.range < self.turn_range) | (180 - view.aspect_deg > self.commit_angle)
        aim = sight + select_vectors(is_committed, scale(self.lead, view.foe.forward), scale(self.side, offset))
        return turn_toward(view.me, aim, self.gain, self.speed)
