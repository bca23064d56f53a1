# A streaming Conformer transducer, for all 960 hours on many GPUs. Never run at full size.

seed: 1234
data_folder: !PLACEHOLDER  # Holds train-clean-100, dev-clean and the like.
output_folder: !ref results/librispeech/streaming/<seed>
prepared_folder: !ref <output_folder>/prepared

# Names or lists of them.
parts:
    train: [train-clean-100, train-clean-360, train-other-500]
    valid: [dev-clean, dev-other]
    test: test-clean
sample_rate: 16000

precision: bf16
micro_batch_seconds: 400  # Lower it if memory runs out; the updates stay the same.

brain_class: !name:motet.core.tasks.TransducerBrain
ctc_weight: 0.2  # CTC's share of the loss.
chunk_ms: 320  # For validation, the test and the exported model.

epochs: 120
lr: 0.001
n_mels: 80
d_model: 512
num_layers: 18
num_heads: 8
d_joiner: 512
vocab_size: 512

loader:
    batch_seconds: 6400  # Of the whole job: 400 s for each of 16 GPUs.
    num_workers: null

eval_loader:
    batch_seconds: 400
    num_workers: null

tokenizer:
    model_type: unigram
    vocab_size: !ref <vocab_size>

augment: !new:motet.core.nn.Chain
    - !new:motet.core.nn.SpeedPerturb {speeds: [90, 100, 110]}
    - !new:motet.core.nn.Gain {db: [-8, 8]}

encoder: !new:motet.core.nn.StreamingConformer
    input_size: !ref <n_mels>
    d_model: !ref <d_model>
    num_layers: !ref <num_layers>
    num_heads: !ref <num_heads>
    kernel_size: 15
    dropout: 0.1
    subsampling_channels: 256
    chunk_ms: !ref <chunk_ms>
    training_chunk_ms: [160, 320, 640, 1280, 0]  # 0 is the whole recording.
    left_context_ms: 5120

modules:
    features: !new:motet.core.nn.KaldiFbank
        sample_rate: !ref <sample_rate>
        n_mels: !ref <n_mels>
    masks: !new:motet.core.nn.SpecAugment {freq_width: 27, time_masks: 0.8, time_width: 40}
    encoder: !ref <encoder>
    ctc: !new:motet.core.nn.Output
        input_size: !ref <d_model>
    predictor: !new:motet.core.nn.StatelessPredictor
        d_model: !ref <d_joiner>
    joiner: !new:motet.core.nn.Joiner
        input_size: !ref <d_model>
        d_model: !ref <d_joiner>

opt_class: !name:torch.optim.AdamW
    lr: !ref <lr>
    betas: (0.9, 0.98)
    weight_decay: 0.01

scheduler_class: !name:motet.core.WarmupCosine

checkpointer: !new:motet.core.Checkpointer
    checkpoints_dir: !ref <output_folder>/checkpoints
    min_keys: [WER]
