# A Conformer of 8 million weights with CTC over word pieces, for 5 to 100 hours on one GPU.

seed: 1234
data_folder: !PLACEHOLDER  # Holds train-clean-100, dev-clean and the like.
output_folder: !ref results/librispeech/conformer_small/<seed>
prepared_folder: !ref <output_folder>/prepared

# Names or lists of them. With a wildcard, validation and test parts may be absent.
parts:
    train: train-clean-*
    valid: dev-clean*
    test: test-clean*
sample_rate: 16000

epochs: 50
lr: 0.002
n_mels: 80
d_model: 144
num_layers: 16
num_heads: 4
vocab_size: 256

loader:
    batch_seconds: 300
    num_workers: null

tokenizer:
    model_type: unigram
    vocab_size: !ref <vocab_size>

consistency_ctc: null  # A weight, such as 0.2. Each utterance is then encoded twice.
intermediate_ctc: null  # Layers and their shares of the loss, such as {8: 0.3}.

decoder: null  # Greedy. See the README for beam search.

augment: !new:motet.core.nn.SpeedPerturb
    speeds: [90, 100, 110]

encoder: !new:motet.core.nn.Conformer
    input_size: !ref <n_mels>
    d_model: !ref <d_model>
    num_layers: !ref <num_layers>
    num_heads: !ref <num_heads>
    kernel_size: 31
    dropout: 0.1
    subsampling_channels: 64

modules:
    features: !new:motet.core.nn.Fbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    masks: !new:motet.core.nn.SpecAugment {freq_width: 27, time_masks: 0.8, time_width: 40}
    encoder: !ref <encoder>
    output: !new:motet.core.nn.Output
        input_size: !ref <d_model>

opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>
    betas: (0.9, 0.98)
    weight_decay: 0.01

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
