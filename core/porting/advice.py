"""What to write in place of the names of SpeechBrain's that don't work under Motet."""

import re

USE_PORTED_BRAIN = (
    "Derive the Brain from motet.core.PortedBrain. Its batches hold relative lengths, as "
    "SpeechBrain's do, and it takes SpeechBrain's modules and schedulers as they are."
)
USE_START_EXPERIMENT = (
    "Replace parse_arguments, ddp_init_group, load_hyperpyyaml and create_experiment_directory "
    "with `hparams, run_opts = motet.core.start_experiment()`. Give it an output_folder that "
    "SpeechBrain hasn't written to."
)
USE_UPDATE = (
    "Replace backward(), the optimizer's step() and zero_grad(), the scaler and no_sync with "
    "self.update(loss), which also clips and accumulates."
)
USE_AVERAGE = "Pass average=N to evaluate, in place of finding and averaging checkpoints."
USE_EQUALS = "Compare stages with == or !=. SpeechBrain's Stage equals Motet's, but `is` is false."
USE_EARLY_STOPPING = (
    "Use motet.core.EpochCounter with --early_stopping_patience, and delete update_metric."
)
USE_LOCAL_STATISTICS = (
    "Give it norm_type: sentence, or train on one rank. Global statistics are summed over the "
    "ranks in every pass, which would wait forever for a rank that has no utterances."
)
DELETE_RECOVERABLES = "Delete the Checkpointer's `recoverables`: whatever has state is found."
SAVE_ON_EVERY_RANK = "Call the checkpointer on every rank, outside if_main_process()."
USE_SAME_PIPELINE = (
    "Take DynamicItemDataset, takes and provides all from motet.core.data, or all from SpeechBrain."
)

# By a pattern for the dotted name after `speechbrain.`.
_NAMES = {
    r"(core\.)?Brain": USE_PORTED_BRAIN,
    r".*\b(parse_arguments|from_command_line_args|ddp_init_group|create_experiment_directory)": (
        USE_START_EXPERIMENT
    ),
    r".*\.Checkpointer": "Use motet.core.Checkpointer, and delete its `recoverables`: "
    "whatever has state is found.",
    r".*\.average_checkpoints": USE_AVERAGE,
    r".*\.EpochCounter": "Use motet.core.EpochCounter.",
    r".*\.EpochCounterWithStopper": USE_EARLY_STOPPING,
    r".*\.run_on_main": "Use motet.utils.distributed.run_on_main, which prepares every node.",
    r"dataio\.(sampler|dataloader)\.\w+": "Give fit the dataset itself, with batch_size or "
    "batch_seconds in the loader's kwargs, in place of a sampler or a loader.",
    r".*\.(TensorboardLogger|WandBLogger)": "Return the scores from on_stage_end, and list one of "
    "motet.core.loggers under `loggers`. SpeechBrain's count their steps anew on a resume.",
    r".*\.MultiMetricStats": "Use a MetricStats for each score, since these merge across ranks.",
}

# A ported Brain that overrides one of these would otherwise be ignored in silence.
NOT_CALLED = {
    "check_gradients": "self.update checks gradients",
    "check_loss_isfinite": "self.update checks the loss",
    "freeze_optimizers": "call self.update(loss, optimizer) for those that should step",
    "make_dataloader": "Brain plans the batches from the loader's kwargs",
    "optimizers_step": "override fit_batch, and call self.update there",
    "update_average": "override loss_weight to say what the loss counts",
    "zero_grad": "self.update clears gradients",
}

# Attributes that only SpeechBrain's Brain has. Those that are run options are found by name.
BRAIN_ATTRIBUTES = {
    **dict.fromkeys(("scaler", "no_sync", "optimizers_step", "zero_grad"), USE_UPDATE),
    **dict.fromkeys(("check_gradients", "check_loss_isfinite"), USE_UPDATE),
    **dict.fromkeys(
        ("training_ctx", "evaluation_ctx", "use_amp"),
        "Delete the autocast context: hooks run under --precision already.",
    ),
    "avg_train_loss": "Use on_stage_end's stage_loss in place of self.avg_train_loss.",
    "make_dataloader": "Give fit or evaluate the dataset itself, in place of make_dataloader.",
}


def advice_for(name: str) -> str | None:
    """For the dotted name of a class or function."""
    package, _, rest = name.partition(".")
    if package != "speechbrain":
        return None
    return next((text for pattern, text in _NAMES.items() if re.fullmatch(pattern, rest)), None)


def never_called(class_name: str, hook: str) -> str:
    return f"{class_name} defines {hook}, which Motet never calls: {NOT_CALLED[hook]}."
