# wav2vec 2.0, pretrained on English, fine-tuned with its own CTC head.

seed: 1234
data_folder: !PLACEHOLDER  # The unpacked corpus, which holds etc/ and wav/.
output_folder: !ref results/an4/wav2vec2/<seed>
prepared_folder: !ref <output_folder>/prepared

train_data: !ref <prepared_folder>/train.csv
valid_data: !ref <prepared_folder>/valid.csv
test_data: !ref <prepared_folder>/test.csv
sample_rate: 16000

source: facebook/wav2vec2-base-960h  # A hub name or a folder, with a CTC head.
lowercase: false  # AN4 is in capitals, as is this head's alphabet.
epochs: 2
lr: 0.0001

loader:
    batch_seconds: 16
    num_workers: null

tokenizer: !new:motet.core.pretrained.Alphabet
    source: !ref <source>
    lowercase: !ref <lowercase>

decoder: null  # Greedy. For beam search with a model of the training text: {order: 3}

wav2vec2: !new:motet.core.pretrained.Wav2Vec2
    source: !ref <source>
    head: true
    # Two epochs are too few to overfit, and dropout is slow on a CPU.
    config:
        activation_dropout: 0
        attention_dropout: 0
        hidden_dropout: 0
        layerdrop: 0
        mask_time_prob: 0

modules:
    wav2vec2: !ref <wav2vec2>

# No gradient flows below the lowest layer that trains, which saves much of the time.
freeze:
    - wav2vec2.model.feature_*
    - wav2vec2.model.encoder.pos_conv_embed
    - wav2vec2.model.encoder.layer_norm
    - wav2vec2.model.encoder.layers.[0-3]

opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
