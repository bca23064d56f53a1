# A Transformer decoder and CTC over whole words, trained from scratch on a CPU.

seed: 1234
data_folder: !PLACEHOLDER  # The unpacked corpus, which holds etc/ and wav/.
output_folder: !ref results/an4/attention/<seed>
prepared_folder: !ref <output_folder>/prepared

train_data: !ref <prepared_folder>/train.csv
valid_data: !ref <prepared_folder>/valid.csv
test_data: !ref <prepared_folder>/test.csv
sample_rate: 16000

brain_class: !name:motet.core.tasks.AttentionBrain
ctc_weight: 0.7  # CTC's share of the loss.
label_smoothing: 0.1
search_ctc_weight: 0.7  # CTC's share of a hypothesis's score.
beam_size: 8

epochs: 90
lr: 0.007
n_mels: 40
d_model: 96

loader:
    batch_seconds: 32
    num_workers: null

tokenizer:
    model_type: word

augment: !new:motet.core.nn.SpeedPerturb
    speeds: [90, 100, 110]

encoder: !new:motet.core.nn.ConvEncoder
    input_size: !ref <n_mels>
    d_model: !ref <d_model>
    num_layers: 5
    kernel_size: 5
    dropout: 0.1
    subsampling_channels: 24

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
    ctc: !new:motet.core.nn.Output
        input_size: !ref <d_model>
    decoder: !new:motet.core.nn.TransformerDecoder
        input_size: !ref <d_model>
        d_model: 64
        num_layers: 2
        d_ffn: 128

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.2

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
