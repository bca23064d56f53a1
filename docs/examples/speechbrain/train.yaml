# A recognizer of spoken digits, as it would be written for SpeechBrain. See docs/speechbrain.md.
seed: 7
__set_seed: !apply:speechbrain.utils.seed_everything [!ref <seed>]
data_folder: !PLACEHOLDER
output_folder: results/digits
save_folder: !ref <output_folder>/save

number_of_epochs: 12
lr: 0.004
ctc_weight: 0.5
loader: {batch_size: 12, shuffle: True}
find_unused_parameters: True

# Index 0 is CTC's blank, and also begins and ends a sentence.
words: [<eos>, zero, one, two, three, four, five, six, seven, eight, nine]

epoch_counter: !new:speechbrain.utils.epoch_loop.EpochCounter
    limit: !ref <number_of_epochs>

drop_freq: !new:speechbrain.augment.time_domain.DropFreq
drop_chunk: !new:speechbrain.augment.time_domain.DropChunk
    drop_length_high: 400
    drop_count_high: 3
augment: !new:speechbrain.augment.augmenter.Augmenter
    concat_original: True
    augmentations: [!ref <drop_freq>, !ref <drop_chunk>]

features: !new:speechbrain.lobes.features.Fbank {n_mels: 24, hop_length: 20}
normalize: !new:speechbrain.processing.features.InputNormalization {norm_type: global}
front: !new:speechbrain.nnet.CNN.Conv1d
    in_channels: 24
    out_channels: 64
    kernel_size: 7
    stride: 3
encoder: !new:speechbrain.nnet.RNN.GRU {input_size: 64, hidden_size: 48, bidirectional: True}
embedding: !new:speechbrain.nnet.embedding.Embedding {num_embeddings: 11, embedding_dim: 16}
decoder: !new:speechbrain.nnet.RNN.AttentionalRNNDecoder
    rnn_type: gru
    attn_type: location
    input_size: 16
    enc_dim: 96
    hidden_size: 64
    attn_dim: 48
    num_layers: 1
    channels: 8
    kernel_size: 8
ctc_head: !new:speechbrain.nnet.linear.Linear {input_size: 96, n_neurons: 11}
word_head: !new:speechbrain.nnet.linear.Linear {input_size: 64, n_neurons: 11}

modules:
    normalize: !ref <normalize>
    front: !ref <front>
    encoder: !ref <encoder>
    embedding: !ref <embedding>
    decoder: !ref <decoder>
    ctc_head: !ref <ctc_head>
    word_head: !ref <word_head>

searcher: !new:speechbrain.decoders.S2SRNNBeamSearcher
    embedding: !ref <embedding>
    decoder: !ref <decoder>
    linear: !ref <word_head>
    bos_index: 0
    eos_index: 0
    min_decode_ratio: 0.0
    max_decode_ratio: 0.3
    beam_size: 2

ctc_cost: !name:speechbrain.nnet.losses.ctc_loss {blank_index: 0}
word_cost: !name:speechbrain.nnet.losses.nll_loss
error_stats: !name:speechbrain.utils.metric_stats.ErrorRateStats

opt_class: !name:torch.optim.Adam {lr: !ref <lr>}
annealing: !new:speechbrain.nnet.schedulers.NewBobScheduler
    initial_value: !ref <lr>
    annealing_factor: 0.8

train_logger: !new:speechbrain.utils.train_logger.FileTrainLogger
    save_file: !ref <output_folder>/train_log.txt

checkpointer: !new:speechbrain.utils.checkpoints.Checkpointer
    checkpoints_dir: !ref <save_folder>
    recoverables:
        model: !new:torch.nn.ModuleDict [!ref <modules>]
        annealing: !ref <annealing>
        normalize: !ref <normalize>
        counter: !ref <epoch_counter>
