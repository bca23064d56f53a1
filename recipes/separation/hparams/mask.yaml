# Separates two speakers with a mask, trained with a permutation-invariant loss.

seed: 1234
output_folder: !ref results/separation/mask/<seed>

# Folders or manifests of clean speech, with speakers. The mixtures are made as they are read.
train_data: !PLACEHOLDER
valid_data: null
valid_fraction: 0.1  # Of the training speakers, if there is no valid_data.
test_data: null
sample_rate: 8000

epochs: 60
lr: 0.004

crop_seconds: 3  # Of each voice in training.
speeds: [80, 90, 100, 110, 125]  # In percent, drawn for each voice in training.
level_difference: 5  # The most by which one voice is louder, in decibels.

loader:
    batch_size: 24
    num_workers: null

separator: !new:motet.recipes.separation.separator.MaskSeparator
    sample_rate: !ref <sample_rate>
    d_model: 256
    num_layers: 3

modules:
    separator: !ref <separator>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.05

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    max_keys: [SI-SNR]
