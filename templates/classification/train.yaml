# A small ECAPA-TDNN that gives each recording a label: a speaker, an accent, a command, a mood.
# Any key can be set from the command line, nested ones too: --epochs 40 --encoder.channels 256

seed: 1234
output_folder: !ref results/classification/<seed>  # Running again with the same folder resumes.

# Each is a sheet, another toolkit's manifest, or a folder with a subfolder of audio for each label.
train_data: null  # Without it, the synthetic demo corpus is used.
valid_data: null  # Without it, a tenth of each label is held out, by speaker where that can be.
test_data: null  # Without it, the validation set is scored. Several: {clean: a.csv, other: b.csv}
data_root: null  # Where relative audio paths start; each manifest's folder by default.
label_column: label  # Any other will do, such as speaker.
balance: 0  # At 1, training draws rare labels as often as common ones.
piece_seconds: 6  # Longer training recordings are cut into pieces, each with the label.
sample_rate: 16000  # Audio at any other rate is resampled.

epochs: 20
lr: 0.004
label_smoothing: 0.05
n_mels: 64
embedding_size: 96

loader:
    batch_seconds: 48  # Audio in one update, however many processes share it.
    num_workers: null  # None on a CPU and 4 for a GPU. Raise it if training waits for data.

# Changes the waveforms in training. Where pitch doesn't give the label away, as for commands, add
#   - !new:motet.core.nn.SpeedPerturb
augment: !new:motet.core.nn.Chain
    - !new:motet.core.nn.AddNoise {snr: [15, 40], prob: 0.3}

# With tens of hours, try 512 channels, a scale of 8 and no subsampling.
encoder: !new:motet.core.nn.EcapaTdnn
    input_size: !ref <n_mels>
    channels: 64
    scale: 4
    attention_size: 32
    embedding_size: !ref <embedding_size>
    subsampling: 2
    dropout: 0.1

# These run in order. The last one turns the embedding into a score for each label.
modules:
    features: !new:motet.core.nn.Fbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    masks: !new:motet.core.nn.SpecAugment
    encoder: !ref <encoder>
    # For embeddings that tell new speakers apart, put motet.core.nn.AngularMargin here.
    output: !new:motet.core.nn.Output  # Its size follows the labels.
        input_size: !ref <embedding_size>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.1

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    # The epoch with the lowest validation loss is kept, tested and exported. On a small validation
    # set, that is a steadier guide than the accuracy.
    min_keys: [loss]
