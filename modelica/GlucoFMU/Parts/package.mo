within GlucoFMU;
package Parts "Pieces of physiology from which patients are built"
end Parts;
