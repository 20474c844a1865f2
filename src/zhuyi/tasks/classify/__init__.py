"""Classification of texts, trees and images."""
