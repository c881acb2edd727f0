# PRIOR's weights against ImageNet's, on the image alone, after the paper's Table 3.
# Tuning wants a GPU. It needs PRIOR's ResNet-50 as a file: give its path, `mean` and `std`.
#   survbind compare --config lightning_configs/mranet_small.yaml \
#     --config lightning_configs/mranet_prior.yaml --data.table studies.csv
compare:
  seeds: [0]
  models:
    PRIOR, frozen:
      model:
        class_path: survbind.models.ImageOnly
        init_args:
          backbone: &prior
            class_path: survbind.encoders.ResNet
            init_args: {model: prior_resnet50.pt}
    PRIOR, tuned:
      model:
        class_path: survbind.models.ImageOnly
        init_args:
          backbone: *prior
          tuned: true
    ImageNet, frozen:
      model:
        class_path: survbind.models.ImageOnly
        init_args:
          backbone: &imagenet
            class_path: survbind.encoders.ResNet
            init_args: {model: timm/resnet50.a1_in1k}
    ImageNet, tuned:
      model:
        class_path: survbind.models.ImageOnly
        init_args:
          backbone: *imagenet
          tuned: true
