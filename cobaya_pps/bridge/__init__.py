"""What is needed of Cobaya beyond its public interface."""
