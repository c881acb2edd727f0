"""SurvBind: attention pooling, contrastive alignment and progressive disambiguation."""
