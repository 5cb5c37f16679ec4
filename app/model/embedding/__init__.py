"""A small neural network, learned from the labels, that maps rows to the space in which neighbors are searched."""

from app.model.embedding.member import VoterMask
from app.model.embedding.neural_embedding import NeuralEmbedding, NeuralEmbeddingState
from app.model.embedding.training import MEMBER_COUNT, train_embedding, train_members

__all__ = ["MEMBER_COUNT", "NeuralEmbedding", "NeuralEmbeddingState", "VoterMask", "train_embedding", "train_members"]
