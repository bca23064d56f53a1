# A small CTC recognizer, set up for a corpus of minutes to a few hours.
# Any key can be set from the command line, nested ones too: --epochs 30 --encoder.num_layers 8
# So can run options, such as these for long runs: --valid_interval_steps 2000 --ema_decay 0.999

seed: 1234
output_folder: !ref results/asr/<seed>  # Running again with the same folder resumes.

# Each is a sheet, another toolkit's manifest, or a folder of audio and transcripts.
train_data: null  # Without it, the synthetic demo corpus is used.
valid_data: null  # Without it, a tenth of the training data is held out, by speaker.
test_data: null  # Without it, the validation set is scored. Several: {clean: a.csv, other: b.csv}
data_root: null  # Where relative audio paths start; each manifest's folder by default.
max_seconds: null  # Leave longer utterances out of training.
sample_rate: 16000  # Audio at any other rate is resampled.

epochs: null  # By default 20 on the demo corpus, and 80 on your own.
lr: 0.007
n_mels: 40
d_model: 96

loader:
    batch_seconds: 32  # Audio in one update, however many processes share it.
    num_workers: null  # None on a CPU and 4 for a GPU. Raise it if training waits for data.

# Fitted to the training text. For open-ended speech of an hour or less, try "char".
tokenizer:
    model_type: unigram  # unigram, bpe, char or word
    vocab_size: null  # As many pieces as the text allows, up to 256.

# Changes the waveforms in training. For noisy or distant speech, add
#   - !new:motet.core.nn.AddNoise {source: my_noises, sample_rate: !ref <sample_rate>, prob: 0.5}
#   - !new:motet.core.nn.AddReverb {source: my_rooms, sample_rate: !ref <sample_rate>, prob: 0.3}
augment: !new:motet.core.nn.Chain
    - !new:motet.core.nn.SpeedPerturb {speeds: [90, 100, 110]}

# With tens of hours, motet.core.nn.Conformer in its place can learn more.
encoder: !new:motet.core.nn.ConvEncoder
    input_size: !ref <n_mels>
    d_model: !ref <d_model>
    num_layers: 5
    kernel_size: 5
    dropout: 0.1
    subsampling_channels: 24
    subsampling: 4  # 25 frames a second. Each token needs one, so "char" may need 2 here.

# These run in order, from the waveform to each frame's scores for the tokens.
modules:
    features: !new:motet.core.nn.Fbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    variation: !new:motet.core.nn.Chain  # Acts in training only.
        - !new:motet.core.nn.TimeStretch {factor: [0.85, 1.15]}
        - !new:motet.core.nn.FrequencyWarp {bins: 2}
        - !new:motet.core.nn.SpecAugment {freq_width: 6, time_width: 10}
    encoder: !ref <encoder>
    output: !new:motet.core.nn.Output  # Its size follows the tokenizer.
        input_size: !ref <d_model>

decoder: null  # Greedy. For beam search with a model of the training text: {order: 3}

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.2

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]  # The epoch with the lowest validation WER is kept, tested and exported.
