# A small recognizer for live audio, set up for a corpus of minutes to a few hours.
# Any key can be set from the command line, nested ones too: --chunk_ms 640 --encoder.num_layers 8

seed: 1234
output_folder: !ref results/streaming/<seed>  # Running again with the same folder resumes.

# Each is a sheet, another toolkit's manifest, or a folder of audio and transcripts.
train_data: null  # Without it, the synthetic demo corpus is used.
valid_data: null  # Without it, a tenth of the training data is held out, by speaker.
test_data: null  # Without it, the validation set is scored.
data_root: null  # Where relative audio paths start; each manifest's folder by default.
max_seconds: null  # Leave longer utterances out of training.
sample_rate: 16000  # Audio at any other rate is resampled.

epochs: null  # By default 20 on the demo corpus, and 80 on your own.
lr: 0.007
n_mels: 40
d_model: 80
chunk_ms: 320  # The latency at which the model is scored, and streams unless told otherwise.

loader:
    batch_seconds: 32  # Audio in one update, however many processes share it.
    num_workers: null

tokenizer:
    model_type: unigram  # unigram, bpe, char or word
    vocab_size: null  # As many pieces as the text allows, up to 256.

# A stream can't know a recording's level beforehand, so training varies it.
augment: !new:motet.core.nn.Chain
    - !new:motet.core.nn.SpeedPerturb {speeds: [90, 100, 110]}
    - !new:motet.core.nn.Gain {db: [-10, 10]}

encoder: !new:motet.core.nn.StreamingConformer
    input_size: !ref <n_mels>
    d_model: !ref <d_model>
    num_layers: 3
    num_heads: 2
    d_ffn: 128
    kernel_size: 9
    subsampling: 4  # 25 frames a second. Each token needs one, so "char" may need 2 here.
    subsampling_channels: 16
    chunk_ms: !ref <chunk_ms>
    training_chunk_ms: [160, 320, 320, 640, 0]  # One for each batch. 0 is the whole recording.
    left_context_ms: 1280  # How far attention looks back from a chunk's start.

# These run in order. To stream, all but the features and the encoder must work frame by frame.
modules:
    features: !new:motet.core.nn.KaldiFbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    variation: !new:motet.core.nn.Chain  # Acts in training only.
        - !new:motet.core.nn.TimeStretch {factor: [0.85, 1.15]}
        - !new:motet.core.nn.FrequencyWarp {bins: 2}
        - !new:motet.core.nn.SpecAugment {freq_width: 6, time_width: 10}
    encoder: !ref <encoder>
    output: !new:motet.core.nn.Output  # Its size follows the tokenizer.
        input_size: !ref <d_model>

opt_class: !name:motet.core.Muon
    lr: !ref <lr>
    weight_decay: 0.2

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
