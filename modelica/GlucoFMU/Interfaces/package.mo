within GlucoFMU;
package Interfaces "What every patient offers to a co-simulation master"
end Interfaces;
