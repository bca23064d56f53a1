# A transducer over whole words, with a CTC loss beside it, trained from scratch on a CPU.

seed: 1234
data_folder: !PLACEHOLDER  # The unpacked corpus, which holds etc/ and wav/.
output_folder: !ref results/an4/transducer/<seed>
prepared_folder: !ref <output_folder>/prepared

train_data: !ref <prepared_folder>/train.csv
valid_data: !ref <prepared_folder>/valid.csv
test_data: !ref <prepared_folder>/test.csv
sample_rate: 16000

brain_class: !name:motet.core.tasks.TransducerBrain
ctc_weight: 0.5  # CTC's share of the loss.
monotonic: true  # Every token takes a frame, which helps with repeated words.
durations: null  # For a token-and-duration transducer (TDT): [0, 1, 2, 3, 4], and not monotonic.
prune_range: null  # These transcripts are so short that pruning saves nothing.
beam_size: null  # Greedy.

epochs: 72
lr: 0.007
n_mels: 40
d_model: 96
d_joiner: 64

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
    norm: !new:motet.core.nn.UtteranceNorm  # So few speakers can't teach it to ignore the channel.
    variation: !new:motet.core.nn.Chain
        - !new:motet.core.nn.TimeStretch {factor: [0.85, 1.15]}
        - !new:motet.core.nn.FrequencyWarp {bins: 2}
        - !new:motet.core.nn.SpecAugment {freq_width: 6, time_width: 10}
    encoder: !ref <encoder>
    ctc: !new:motet.core.nn.Output
        input_size: !ref <d_model>
    predictor: !new:motet.core.nn.StatelessPredictor
        d_model: !ref <d_joiner>
        dropout: 0.5  # It would learn the few transcripts by heart.
    joiner: !new:motet.core.nn.Joiner
        input_size: !ref <d_model>
        d_model: !ref <d_joiner>
        monotonic: !ref <monotonic>
        durations: !ref <durations>
        prune_range: !ref <prune_range>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.2

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
