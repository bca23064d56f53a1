# A streaming Conformer with CTC over whole words, trained from scratch on a CPU.

seed: 1234
data_folder: !PLACEHOLDER  # The unpacked corpus, which holds etc/ and wav/.
output_folder: !ref results/an4/streaming/<seed>
prepared_folder: !ref <output_folder>/prepared

train_data: !ref <prepared_folder>/train.csv
valid_data: !ref <prepared_folder>/valid.csv
test_data: !ref <prepared_folder>/test.csv
sample_rate: 16000

epochs: 140
lr: 0.009
n_mels: 40
d_model: 80
chunk_ms: 320  # For validation, the test and the exported model.

loader:
    batch_seconds: 48
    num_workers: null

tokenizer:
    model_type: word

augment: !new:motet.core.nn.Chain
    - !new:motet.core.nn.SpeedPerturb {speeds: [90, 100, 110]}
    - !new:motet.core.nn.Gain {db: [-8, 8]}

encoder: !new:motet.core.nn.StreamingConformer
    input_size: !ref <n_mels>
    d_model: !ref <d_model>
    num_layers: 3
    num_heads: 2
    d_ffn: 128
    kernel_size: 7
    dropout: 0.1
    subsampling: 4
    subsampling_channels: 24
    chunk_ms: !ref <chunk_ms>
    training_chunk_ms: [160, 320, 320, 640, 0]
    left_context_ms: 1280

modules:
    features: !new:motet.core.nn.KaldiFbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    variation: !new:motet.core.nn.Chain
        - !new:motet.core.nn.TimeStretch {factor: [0.85, 1.15]}
        - !new:motet.core.nn.FrequencyWarp {bins: 2}
        - !new:motet.core.nn.SpecAugment {freq_width: 6, time_width: 10}
    encoder: !ref <encoder>
    output: !new:motet.core.nn.Output
        input_size: !ref <d_model>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.2

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
