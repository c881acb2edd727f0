# MRANet against late fusion and Multi-Fuse, after the paper's Table 1. The rivals read each test
# patient's true report, through MiniLM. MRANet reads none.
#   survbind compare --config lightning_configs/mranet_small.yaml \
#     --config lightning_configs/mranet_comparison.yaml --data.table studies.csv
compare:
  seeds: [0]
  models:
    MRANet: {}
    Late fusion, forest:
      model:
        class_path: survbind.models.LateFusion
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          learner: forest
    Late fusion, CPH:
      model:
        class_path: survbind.models.LateFusion
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          learner: cph
    Late fusion, MLP:
      model:
        class_path: survbind.models.LateFusion
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          learner: mlp
    Multi-Fuse:
      model:
        class_path: survbind.models.MultiFuse
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
