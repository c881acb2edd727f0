# One encoder for everything (the last part of the paper's Table 2). Give it after
# survbind_paper.yaml, for a cohort of raw slides and scans.
compare:
  seeds: [0, 1, 2]
  models:
    SurvBind: {}
    PLIP for everything:
      data:
        modalities:
          scan:
            encoder:
              class_path: survbind.encoders.SliceWise
              encoder: {class_path: survbind.encoders.TransformersTiles, model: vinid/plip}
          notes:
            encoder: {class_path: survbind.encoders.TransformersText, model: vinid/plip}
    CLIP for everything:
      data:
        modalities:
          slide:
            encoder: &clip_images
              class_path: survbind.encoders.OpenClipTiles
              model: timm/vit_base_patch32_clip_224.openai
          scan:
            encoder: {class_path: survbind.encoders.SliceWise, encoder: *clip_images}
          report:
            encoder: &clip_text
              class_path: survbind.encoders.OpenClipText
              model: timm/vit_base_patch32_clip_224.openai
          notes:
            encoder: *clip_text
