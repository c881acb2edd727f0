# MRANet without each of its three additions, after the paper's Tables 2 and 4.
# LLM alignment needs a text encoder, so the rows name a small open one. The paper's is
# UFNLP/gatortron-medium.
#   survbind compare --config lightning_configs/indiana.yaml \
#     --config lightning_configs/mranet_ablations.yaml --data.table studies.csv
compare:
  seeds: [0]
  models:
    MRANet:
      model:
        init_args:
          text_encoder: &text_encoder
            class_path: survbind.encoders.TransformersText
            init_args: {model: sentence-transformers/all-MiniLM-L6-v2}
    without multi-scale features:
      model: {init_args: {text_encoder: *text_encoder, reports: {multi_scale: false}}}
    without survival attention:
      model: {init_args: {text_encoder: *text_encoder, reports: {survival_attention: false}}}
    without LLM alignment:
      model: {init_args: {text_encoder: null}}
