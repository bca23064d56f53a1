seed: 7
output_folder: run

epochs: 2
lr: 0.05
train_size: 24
valid_size: 7
batch_size: 6
workers: 0
width: 8
dropout: 0.0
augment: 0.0  # The strength of the noise that the data pipeline adds.
batch_norm: false

loader:
    batch_size: !ref <batch_size>
    num_workers: !ref <workers>

eval_loader:
    batch_size: 2

modules:
    net: !apply:tests.harness.toy.network [!ref <width>, !ref <dropout>, !ref <batch_norm>]

opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [error]
