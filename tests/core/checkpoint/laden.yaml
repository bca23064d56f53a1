seed: 11
output_folder: run

epochs: 3
lr: 0.02
train_size: 24
valid_size: 9
workers: 0
augment: 0.3
penalty: 0.1
save_at_step: null
stop_at_step: null
longest: null
recordings: null  # To train on, in place of made-up features.
window_hours: null

loader:
    batch_size: 6
    num_workers: !ref <workers>
    max_seconds: !ref <longest>
    window_hours: !ref <window_hours>

eval_loader:
    batch_size: 1

modules: !apply:tests.core.checkpoint.laden.modules

opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [error]
    keep_best: 2
