"""Synthetic tasks, which are far more diverse than the recorded ones and keep the rule from overfitting to those.

Each task samples its own schedule, range of learning rates, noise and failure modes. Each run then follows a
power law from a loss of 1 down to its own asymptote. No constant here is fitted to data.
"""

import numpy as np
from recorded import Task

from cutoff.rules.outpaced.similarity import CATEGORY_CODE


class _Sampler:
    """The random distributions of one task. `params` collects its hyperparameter columns."""

    def __init__(self, random: np.random.Generator, run_count: int) -> None:
        self.random = random
        self.run_count = run_count
        self.uniform = random.uniform
        self.params: list[np.ndarray] = []

    def sample_log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.uniform(np.log(low), np.log(high))))

    def sample_normal(self) -> np.ndarray:
        """Return a column with one value for each run."""
        return self.random.standard_normal((self.run_count, 1))

    def sample_effect(self, probability: float, low: float, high: float) -> float:
        """Return a log-uniform effect size with this `probability`, else 0."""
        return self.sample_log_uniform(low, high) if self.uniform() < probability else 0.0

    def add_param(self, values: np.ndarray) -> np.ndarray:
        """Record `values` as a hyperparameter, in some tasks with noise, and return them unchanged."""
        self.params.append(values + self.sample_effect(0.4, 0.1, 1) * self.sample_normal())
        return values


def _sample_cooldowns(sampler: _Sampler) -> np.ndarray | float:
    """Return the fraction of each run over which a constant learning rate decays to 0."""
    if sampler.uniform() < 0.5:
        return sampler.uniform(0.1, 0.5)
    sampler.params.append(sampler.uniform(0.05, 1, (sampler.run_count, 1)))
    return sampler.params[-1]


def _sample_lengths(sampler: _Sampler, epoch_count: int) -> np.ndarray:
    """Return each run's number of epochs, which in some tasks is a hyperparameter."""
    if epoch_count < 12 or sampler.uniform() > 0.07:
        return np.full(sampler.run_count, epoch_count)
    divisors = [sampler.sample_log_uniform(1.3, 12) for _ in range(sampler.random.integers(1, 5))]
    shorter = [max(3, int(epoch_count / divisor)) for divisor in divisors]
    sampler.params.append(sampler.random.choice([epoch_count, *shorter], (sampler.run_count, 1)))
    return sampler.params[-1][:, 0]


def _sample_schedules(sampler: _Sampler, fractions: np.ndarray, needs_annealing: bool) -> np.ndarray:
    """Return each run's learning-rate factor at each epoch: constant, cosine, linear, stepped, or other decays."""
    run_count = sampler.run_count
    midpoints = fractions - fractions[:, :1] / 2
    milestones = np.sort(sampler.uniform(0.25, 0.9, sampler.random.integers(1, 4)))
    stepped = sampler.sample_log_uniform(0.1, 0.4) ** np.searchsorted(milestones, midpoints)
    cosine = 0.5 + 0.5 * np.cos(np.pi * midpoints)
    exponential = sampler.sample_log_uniform(0.01, 0.3) ** midpoints
    cooldown = np.minimum(1, (1 - midpoints) / _sample_cooldowns(sampler))
    schedules = np.array([np.ones_like(midpoints), cosine, 1 - midpoints, stepped, exponential, cooldown])
    probabilities = [0, 0.35, 0.2, 0.05, 0.05, 0.35] if needs_annealing else [0.38, 0.24, 0.1, 0.16, 0.08, 0.04]
    is_per_run = sampler.uniform() < 0.2 + 0.2 * needs_annealing
    indices = sampler.random.choice(6, run_count if is_per_run else 1, p=probabilities)
    sampler.params.append(CATEGORY_CODE * (3.0 + np.broadcast_to(indices, run_count)[:, None]))
    factors = schedules[indices, np.arange(run_count)]
    if sampler.uniform() < 0.25:
        warmup = sampler.sample_log_uniform(0.03, 0.3)
        warmup *= sampler.uniform(size=(run_count, 1)) if sampler.uniform() < 0.5 else 1
        return factors * np.minimum(1, fractions / warmup)
    return factors


def _sample_onsets(sampler: _Sampler) -> np.ndarray:
    """Return the fraction at which each run starts to learn. In some tasks a few start late, and in some all do."""
    quantiles = sampler.uniform(size=(sampler.run_count, 1))
    if sampler.uniform() < 0.07:
        return sampler.sample_effect(0.5, 0.03, 0.3) + sampler.sample_log_uniform(0.1, 1.1) * quantiles
    return (sampler.uniform(size=(sampler.run_count, 1)) < sampler.sample_effect(0.2, 0.02, 0.4)) * 0.8 * quantiles**2


def _sample_noise(sampler: _Sampler, epoch_count: int) -> np.ndarray:
    """Return AR(1) noise that is skewed towards a higher loss."""
    noise = sampler.random.standard_normal((sampler.run_count, epoch_count))
    correlation = sampler.uniform(0, 0.8)
    for epoch in range(1, epoch_count):
        noise[:, epoch] = correlation * noise[:, epoch - 1] + np.sqrt(1 - correlation**2) * noise[:, epoch]
    skew = sampler.sample_log_uniform(0.05, 1)
    return np.expm1(skew * noise) / skew


def _convert_to_scores(sampler: _Sampler, loss: np.ndarray) -> np.ndarray:
    """Return scores like a loss, a perplexity, or an accuracy on a finite set, which the best runs may saturate."""
    selector = sampler.uniform()
    if selector < 0.4:
        sample_count = sampler.sample_log_uniform(100, 20000)
        min_loss = np.quantile(loss.min(axis=1), sampler.sample_effect(0.15, 0.003, 0.1))
        return np.round(sample_count * (1 - loss.clip(min(min_loss, 1), 1.02))) / sample_count
    return -np.exp(sampler.sample_log_uniform(0.5, 4) * np.minimum(loss, 5)) if selector < 0.5 else -loss


def generate_task(random: np.random.Generator, run_count: int = 200) -> Task:
    sampler = _Sampler(random, run_count)
    uniform = sampler.uniform
    log_uniform = sampler.sample_log_uniform
    normal = sampler.sample_normal
    sample_effect = sampler.sample_effect
    epoch_count = int(log_uniform(10, 200) if uniform() < 0.85 else log_uniform(2, 600))
    lengths = _sample_lengths(sampler, epoch_count)
    fractions = np.minimum(1, np.arange(1, epoch_count + 1) / lengths[:, None])
    # In such a task the loss stays high until the learning rate decays, and the highest often ends lowest.
    needs_annealing = uniform() < 0.13
    schedule = _sample_schedules(sampler, fractions, needs_annealing)

    # A higher learning rate converges faster up to a limit, and a larger model may converge more slowly.
    rate_range = log_uniform(0.15, 4)
    log_rate = sampler.add_param(uniform(-1, 1, (run_count, 1)))
    model_size = sampler.add_param(normal())
    log_speed = np.minimum(log_rate * rate_range, uniform(0, 2)) - uniform(0, 0.5) * rate_range
    log_speed += log_uniform(0.05, 0.5) * normal() + uniform(-0.5, 0.3) * model_size
    # Regularization slows convergence and reduces overfitting.
    regularization = sample_effect(0.4, 0.2, 1.2) * sampler.add_param(normal())
    log_speed -= uniform(0.1, 0.8) * regularization
    onset_factor = np.where(fractions > _sample_onsets(sampler), 1, log_uniform(1e-5, 1e-3))
    effective_time = np.cumsum(schedule ** uniform(0.3, 1) * onset_factor, axis=1) / epoch_count
    if needs_annealing:
        effective_time *= log_uniform(50, 1000) * np.exp(uniform(0, 0.5) * log_speed)
    else:
        effective_time *= log_uniform(5, 300) * np.exp(log_speed)
    exponent = log_uniform(0.4, 3) * np.exp(0.15 * normal())
    residual = (1 + effective_time ** (1 + sample_effect(0.35, 0.2, 2)) / exponent) ** -exponent
    # In some tasks, part of the loss falls in a sigmoid transition, which each run reaches at its own time or never.
    transition_size = sample_effect(0.2, 0.03, 0.7)
    transition_time = np.median(effective_time[:, -1]) * log_uniform(0.15, 2) * np.exp(uniform(0.2, 1) * normal())
    transition = transition_size / (1 + (effective_time / transition_time) ** uniform(1.5, 5))
    residual = (1 - transition_size) * residual + transition

    # The asymptote depends on the model size, the seed and the learning rate. Fast convergence may raise it
    # permanently, and gradient noise raises it until the learning rate decays.
    spread = log_uniform(0.005, 0.2)
    log_gradient_noise = uniform(0.2, 1) * np.minimum(log_rate * rate_range, 3) / max(1, rate_range / 2)
    log_gradient_noise += log_uniform(0.1, 0.6) * normal()
    gradient_noise = np.exp(log_gradient_noise) * schedule ** uniform(0.4, 1)
    asymptote = np.logaddexp(0, uniform(-1, 2) - 1.5 * model_size) + log_uniform(0.1, 1) * np.abs(normal())
    asymptote += sample_effect(0.5, 0.2, 3) * (log_rate - uniform(-0.6, 0.8)) ** 2
    asymptote += uniform(0, 2) * np.logaddexp(0, -2 * regularization) * regularization.any()
    asymptote += sample_effect(0.35, 0.2, 4) * np.logaddexp(0, log_speed - np.median(log_speed) + uniform(-1, 1))
    if needs_annealing:
        optimum = np.quantile(log_gradient_noise, uniform(0.3, 0.97))
        deviation = (log_gradient_noise - optimum) / log_gradient_noise.std()
        asymptote = log_uniform(0.05, 1) * asymptote + log_uniform(0.2, 2) * deviation**2
        spread = log_uniform(0.002, 0.03)
        gradient_noise = np.exp(uniform(0.15, 0.6) * deviation) * schedule ** uniform(0.6, 1)
    noise_weight = log_uniform(2, 25) if needs_annealing else sample_effect(0.7, 0.1, 4)
    asymptote = np.minimum(1, spread * (asymptote + noise_weight * gradient_noise))
    loss = asymptote + (1 - asymptote) * residual

    overfitting = np.log1p((effective_time / log_uniform(3, 100)) ** uniform(1, 2))
    overfitting *= np.exp(0.7 * normal() + 0.4 * model_size - regularization)
    loss += sample_effect(0.15 if needs_annealing else 0.55, 0.2, 6) * spread * overfitting
    noise = _sample_noise(sampler, epoch_count)
    amplitude = sample_effect(0.9, 0.003, 1.5) * spread * np.exp(uniform(0, 0.7) * normal())
    descent_factor = 1 + sample_effect(0.5, 1, 10) * residual * (1 - residual)
    loss += amplitude * (0.15 + np.minimum(gradient_noise, 4)) * descent_factor * noise

    never_learns = uniform(size=run_count) < sample_effect(0.5, 0.02, 0.4) * (log_rate[:, 0] + 1)
    loss[never_learns] = 1 + 0.01 * spread * noise[never_learns]
    loss[uniform(size=loss.shape) < sample_effect(0.12, 0.01, 0.3) * np.minimum(gradient_noise, 2)] = 1
    irrelevant_params = uniform(size=(run_count, random.integers(4)))
    params = np.hstack((*sampler.params, irrelevant_params))
    return Task(_convert_to_scores(sampler, loss), params, lengths=lengths, max_epochs=lengths)
