# Speaker verification: a small ECAPA-TDNN with an angular margin, scored on new speakers.
# Run: python train_speaker.py hparams/speaker.yaml --data_folder path/to/an4

seed: 1234
data_folder: !PLACEHOLDER  # The unpacked corpus, which holds etc/ and wav/.
output_folder: !ref results/an4/speaker/<seed>
prepared_folder: !ref <output_folder>/prepared

train_data: !ref <prepared_folder>/train.csv
valid_data: !ref <prepared_folder>/valid.csv
test_data: !ref <prepared_folder>/test.csv
sample_rate: 16000

epochs: 15
lr: 0.004
n_mels: 64
embedding_size: 96

loader:
    batch_size: 32
    num_workers: null

augment: !new:motet.core.nn.RandomCrop
    seconds: 1.5
    sample_rate: !ref <sample_rate>

encoder: !new:motet.core.nn.EcapaTdnn
    input_size: !ref <n_mels>
    channels: 96
    scale: 4
    attention_size: 32
    embedding_size: !ref <embedding_size>
    subsampling: 2
    dropout: 0.1

modules:
    features: !new:motet.core.nn.Fbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    masks: !new:motet.core.nn.SpecAugment
    encoder: !ref <encoder>
    output: !new:motet.core.nn.AngularMargin
        input_size: !ref <embedding_size>
        margin: 0.2
        scale: 15

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.1

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [EER]
