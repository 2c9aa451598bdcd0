"""Proximal policy optimisation (Schulman et al., 2017) learns to balance a pole on a cart.

    python examples/ppo.py

Each round plays many games side by side, and then takes a few steps towards the actions that did
better than the critic expected. Clipping keeps the new policy near the one that played.
"""

import argparse

import numpy as np

import minigrad as mg
from minigrad import nn, optim
from minigrad.distributions import Categorical

GAMES, STEPS, LONGEST = 32, 64, 200
DISCOUNT, TRACE, CLIP = 0.98, 0.9, 0.2


class CartPoles:
    """A state is (position, speed, angle, spin). Action 0 pushes the cart left, and 1 right."""

    def __init__(self, rng):
        self.rng, self.lengths = rng, []
        self.state, self.age = self.fresh(GAMES), np.zeros(GAMES, int)

    def fresh(self, count):
        return self.rng.uniform(-0.05, 0.05, (count, 4)).astype("float32")

    def step(self, actions):
        """Gives the states reached, which poles fell, and which games ended and begin again."""
        _, speed, angle, spin = self.state.T
        push = (20 * actions - 10 + 0.05 * spin**2 * np.sin(angle)) / 1.1
        turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
        change = np.stack([speed, push - turn * np.cos(angle) / 22, spin, turn], 1)
        reached = (self.state + 0.02 * change).astype("float32")
        self.state, self.age = reached.copy(), self.age + 1
        fell = (abs(reached[:, 0]) > 2.4) | (abs(reached[:, 2]) > 0.21)
        ended = fell | (self.age == LONGEST)
        self.lengths += self.age[ended].tolist()
        self.state[ended], self.age[ended] = self.fresh(ended.sum()), 0
        return reached, fell, ended


def network(outputs):
    return nn.Sequential(nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, outputs))


@mg.no_grad()
def play(games, actor, critic):
    """States, actions, their log probabilities, advantages and returns: a row for each move."""
    moves = []
    for _ in range(STEPS):
        state, policy = games.state, Categorical(logits=actor(games.state))
        action = policy.sample()
        moves.append((state, action, policy.log_prob(action), *games.step(action.numpy())))
    states, actions, log_probs, reached, fell, ended = map(mg.stack, zip(*moves))
    values, reward = critic(states)[..., 0], 1 - DISCOUNT  # so that values lie from 0 to 1
    advantages = reward + DISCOUNT * critic(reached)[..., 0] * ~fell - values
    for t in reversed(range(STEPS - 1)):
        advantages[t] += DISCOUNT * TRACE * advantages[t + 1] * ~ended[t]
    columns = actions, log_probs, advantages, advantages + values
    return states.reshape(-1, 4), *(column.ravel() for column in columns)


def train(rounds):
    """Returns the mean length of the last games."""
    mg.manual_seed(0)
    games, actor, critic = CartPoles(np.random.default_rng(0)), network(2), network(1)
    optimizer = optim.Adam([*actor.parameters(), *critic.parameters()], lr=3e-3)

    def improve(states, actions, old_log_probs, advantages, returns):
        policy = Categorical(logits=actor(states))
        ratio = mg.exp(policy.log_prob(actions) - old_log_probs)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        gain = mg.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
        error = critic(states)[:, 0] - returns
        optimizer.zero_grad()
        (error**2 - gain - 0.01 * policy.entropy()).mean().backward()
        optimizer.step()

    for number in range(1, rounds + 1):
        moves = play(games, actor, critic)
        for _ in range(4):
            for rows in mg.split(mg.permutation(GAMES * STEPS), 4):
                improve(*(column[rows] for column in moves))
        if number % 5 == 0:
            print(f"round {number:3}  mean length {np.mean(games.lengths[-GAMES:]):5.1f}")
    return np.mean(games.lengths[-GAMES:])


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rounds")
    length = train(10 if parser.parse_args(argv).quick else 50)
    print(f"Steps before the pole falls, of at most {LONGEST}: {length:.0f}")


if __name__ == "__main__":
    main()
