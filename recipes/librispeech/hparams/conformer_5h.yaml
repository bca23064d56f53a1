# A Conformer of 1.1 million weights with CTC, for five hours of speech and a CPU.

seed: 1234
data_folder: !PLACEHOLDER  # Holds train-clean-5, dev-clean-2 and the like.
output_folder: !ref results/librispeech/conformer_5h/<seed>
prepared_folder: !ref <output_folder>/prepared

# Names or lists of them. With a wildcard, validation and test parts may be absent.
parts:
    train: train-clean-*
    valid: dev-clean*
    test: test-clean*
sample_rate: 16000

epochs: 22
lr: 0.006
n_mels: 40
d_model: 128
num_layers: 4
vocab_size: 128

loader:
    batch_seconds: 64
    num_workers: null

tokenizer:
    model_type: unigram
    vocab_size: !ref <vocab_size>

consistency_ctc: null  # A weight, such as 0.2. Each utterance is then encoded twice.
intermediate_ctc: null  # Layers and their shares of the loss, such as {2: 0.3}.

decoder: null  # Greedy. See the README for beam search.

encoder: !new:motet.core.nn.Conformer
    input_size: !ref <n_mels>
    d_model: !ref <d_model>
    num_layers: !ref <num_layers>
    num_heads: 2
    d_ffn: 256
    kernel_size: 9
    dropout: 0.05
    subsampling: 4
    subsampling_channels: 32

modules:
    features: !new:motet.core.nn.KaldiFbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    norm: !new:motet.core.nn.UtteranceNorm
    variation: !new:motet.core.nn.Chain
        - !new:motet.core.nn.TimeStretch {factor: [0.85, 1.15]}
        - !new:motet.core.nn.FrequencyWarp {bins: 2}
        - !new:motet.core.nn.SpecAugment {freq_width: 6, time_width: 10}
    encoder: !ref <encoder>
    output: !new:motet.core.nn.Output
        input_size: !ref <d_model>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.1

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
