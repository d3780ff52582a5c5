"""Using a trained model: accuracy, features and reconstructions. Plain torch, with no engine."""
