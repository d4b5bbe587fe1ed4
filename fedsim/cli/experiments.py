"""The commands for federated training and private analytics."""

from fedsim.analytics.commands import settings as analytics
from fedsim.cli import analytics_flags, training_flags
from fedsim.cli.commands import command_for
from fedsim.leakage.settings import GanSettings, RunSettings, TimingSettings

run = command_for(
    "leakage.commands.run.command",
    RunSettings,
    training_flags.FLAGS,
    "Train a federation, and measure what an adversary learns of a property or of membership.",
    gated=True,
)
timing = command_for(
    "leakage.commands.timing",
    TimingSettings,
    training_flags.FLAGS,
    "Measure whether an adversary sees when a property appears, or a participant with it joins.",
)
gan = command_for(
    "leakage.commands.gan",
    GanSettings,
    training_flags.FLAGS,
    "Measure whether a participant can draw a class of pictures that only the victim holds.",
)
recommend = command_for(
    "analytics.commands.recommend",
    analytics.RecommendSettings,
    analytics_flags.RECOMMEND,
    "Build a recommender from masked sketches of co-views, beside the exact one.",
)
median = command_for(
    "analytics.commands.median",
    analytics.MedianSettings,
    analytics_flags.MEDIAN,
    "Find a median and other quantiles from encrypted sketches.",
)
counts = command_for(
    "analytics.commands.counts",
    analytics.CountsSettings,
    analytics_flags.COUNTS,
    "Count values under masks, with optional differential privacy.",
)
locations = command_for(
    "analytics.commands.locations",
    analytics.LocationSettings,
    analytics_flags.LOCATIONS,
    "Measure whether counts of visits reveal who was counted.",
    gated=True,
)
