"""The engine channel, on Google's real engine and a scripted model."""
