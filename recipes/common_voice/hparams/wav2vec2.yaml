# wav2vec 2.0 with a new CTC head for the language's own alphabet.

seed: 1234
data_folder: !PLACEHOLDER  # The unpacked release, or its folder for the language.
language: !PLACEHOLDER  # Common Voice's code for it, such as tw or pt.
output_folder: !ref results/common_voice/<language>/wav2vec2/<seed>
prepared_folder: !ref <output_folder>/prepared

normalize_text: true  # Small letters and no punctuation, in training and in the scores.
valid_fraction: 0.1  # Of train.tsv, if dev.tsv is empty.
sample_rate: 16000
max_seconds: 20

brain_class: !name:motet.core.tasks.CTCBrain
source: facebook/wav2vec2-xls-r-300m  # A hub name or a folder.
epochs: 30
lr: 0.0001
output_lr: 0.003
output_only_steps: 100  # A random head's first gradients would damage the encoder.

loader:
    batch_seconds: 60
    num_workers: null

tokenizer:
    model_type: char

decoder: null  # Greedy. For beam search with a model of the training text: {order: 3}

augment: !new:motet.core.nn.SpeedPerturb
    speeds: [90, 100, 110]

wav2vec2: !new:motet.core.pretrained.Wav2Vec2
    source: !ref <source>
    config: {layerdrop: 0.05, mask_time_prob: 0.05}
    lora: null  # As in {r: 16, lora_alpha: 32}, with an lr near 0.001.
    gradient_checkpointing: false

modules:
    wav2vec2: !ref <wav2vec2>
    output: !new:motet.core.nn.Output
        input_size: !ref <wav2vec2.output_size>

freeze: [wav2vec2.model.feature_extractor]
freeze_until:
    wav2vec2: !ref <output_only_steps>

opt_class:
    wav2vec2: !name:torch.optim.AdamW
        lr: !ref <lr>
    output: !name:torch.optim.AdamW
        lr: !ref <output_lr>

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [CER]
